//! Creating and deleting topics and groups.

use std::collections::BTreeMap;

use apogee_remoting::{Frame, Refusal, bodies, headers};
use apogee_store::{GroupConfig, TopicConfig};

use super::session::Session;

impl Session {
    pub(super) fn set_topic(&mut self, request: &Frame<'_>) -> Result<(), Refusal> {
        let header: headers::CreateTopic<'_> = request.header()?;
        let mut config = TopicConfig {
            read_queue_count: header.read_queue_count,
            write_queue_count: header.write_queue_count,
            permission: header.permission,
            sys_flag: header.sys_flag.unwrap_or(0),
            ordered: header.ordered.unwrap_or(false),
            attributes: BTreeMap::new(),
        };
        if header.only_if_absent == Some(true) {
            return self.when_settled(request, self.broker.topics.adopt(header.topic, config)?);
        }
        let settling = {
            let mut log = self.broker.store.lock();
            config.attributes =
                log.topic(header.topic).map(|topic| topic.config.attributes.clone()).unwrap_or_default();
            change_attributes(&mut config.attributes, header.attributes.unwrap_or_default())?;
            self.broker.topics.set(&mut log, header.topic, config)?
        };
        self.when_settled(request, [settling])
    }

    pub(super) fn delete_topic(&mut self, request: &Frame<'_>) -> Result<(), Refusal> {
        let headers::Topic { topic } = request.header()?;
        let settling = self.broker.topics.delete(&mut self.broker.store.lock(), topic)?;
        tracing::info!("deleted the topic {topic:?} for {}", self.peer.remote_addr());
        self.when_settled(request, [settling])
    }

    pub(super) fn set_group(&mut self, request: &Frame<'_>) -> Result<(), Refusal> {
        let settings: bodies::GroupSettings = serde_json::from_slice(&request.body)?;
        let default = GroupConfig::default();
        let config = GroupConfig {
            consume_enabled: settings.consume_enable.unwrap_or(default.consume_enabled),
            broadcast_enabled: settings.consume_broadcast_enable.unwrap_or(default.broadcast_enabled),
            ordered: settings.consume_message_orderly.unwrap_or(default.ordered),
            notify_members: settings.notify_consumer_ids_changed_enable.unwrap_or(default.notify_members),
            retry_queue_count: settings.retry_queue_nums.unwrap_or(default.retry_queue_count),
            retry_count_max: settings.retry_max_times.unwrap_or(default.retry_count_max),
            ..default
        };
        self.when_settled(request, self.broker.groups.set(&settings.group_name, config)?)
    }

    pub(super) fn delete_group(&mut self, request: &Frame<'_>) -> Result<(), Refusal> {
        let headers::DeleteGroup { group } = request.header()?;
        let settling = self.broker.groups.delete(group)?;
        tracing::info!("deleted the group {group:?} for {}", self.peer.remote_addr());
        self.when_settled(request, [settling])
    }
}

/// Applies changes such as `+message.type=FIFO,-other`.
fn change_attributes(attributes: &mut BTreeMap<String, String>, changes: &str) -> Result<(), Refusal> {
    for change in changes.split(',').map(str::trim).filter(|change| !change.is_empty()) {
        if let Some((name, value)) = change.strip_prefix('+').and_then(|setting| setting.split_once('=')) {
            attributes.insert(name.to_owned(), value.to_owned());
        } else if let Some(name) = change.strip_prefix('-') {
            attributes.remove(name);
        } else {
            return Err(Refusal::invalid(format_args!(
                "the attribute {change:?} is neither +name=value nor -name"
            )));
        }
    }
    Ok(())
}
