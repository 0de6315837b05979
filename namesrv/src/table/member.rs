//! One broker process, as one connection has registered it.

use std::cmp::Reverse;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use apogee_remoting::bodies::{BrokerQueues, DataVersion, TopicRoute, TopicTable, permission};
use apogee_remoting::headers::{RegisterBroker, RegistrationStep};
use foldhash::HashMap;

const DEFAULT_HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(120);

/// A [`TopicRoute`] without its name, which is the key.
#[derive(Debug, Clone, Copy)]
struct Queues {
    read_count: u32,
    write_count: u32,
    permission: u32,
    sys_flag: i32,
}

type Topics = HashMap<Arc<str>, Queues>;

#[derive(Debug)]
pub(crate) struct Member {
    pub(super) connection: u64,
    pub(super) cluster: String,
    pub(super) name: String,
    pub(super) id: u64,
    pub(crate) address: String,
    pub(crate) replication_address: Option<String>,
    pub(super) heard_at: Instant,
    pub(super) heartbeat_timeout: Duration,
    /// `None` makes the broker's next heartbeat ask for all its topics.
    pub(super) version: Option<DataVersion>,
    epoch: i64,
    /// Whether it has ever given all its topics.
    pub(super) complete: bool,
    /// An operator can take writes away from the routes, until the broker connects anew.
    pub(super) writable: bool,
    topics: Topics,
    /// A full list that is still arriving.
    next_topics: Option<Topics>,
}

impl Member {
    pub(super) fn new(connection: u64, header: &RegisterBroker<'_>, now: Instant) -> Self {
        Self {
            connection,
            cluster: String::new(),
            name: header.name.to_owned(),
            id: header.id,
            address: header.address.to_owned(),
            replication_address: None,
            heard_at: now,
            heartbeat_timeout: DEFAULT_HEARTBEAT_TIMEOUT,
            version: None,
            epoch: 0,
            complete: false,
            writable: true,
            topics: Topics::default(),
            next_topics: None,
        }
    }

    pub(super) fn update(&mut self, header: &RegisterBroker<'_>, table: TopicTable, now: Instant) {
        header.cluster.clone_into(&mut self.cluster);
        self.id = header.id;
        self.replication_address =
            Some(header.replication_address.to_owned()).filter(|text| !text.is_empty());
        self.heard_at = now;
        self.heartbeat_timeout =
            header.heartbeat_timeout_ms.map_or(DEFAULT_HEARTBEAT_TIMEOUT, Duration::from_millis);
        self.epoch = table.version.epoch;

        // Apache's broker sends a new topic by itself, and never has only one in all.
        let ends_full_list =
            header.step.map_or(table.topics.len() != 1, |step| step == RegistrationStep::End);
        self.complete |= ends_full_list;
        if ends_full_list || self.version.is_some() {
            self.version = Some(table.version);
        }
        if header.step == Some(RegistrationStep::Begin) {
            self.next_topics = Some(Topics::default());
        }
        let topics = self.next_topics.as_mut().unwrap_or(&mut self.topics);
        for topic in table.topics {
            apply(topics, topic);
        }
        if let Some(topics) = self.next_topics.take_if(|_| ends_full_list) {
            self.topics = topics;
        }
    }

    /// Lowest first: a broker whose topics are known, then by id, then the latest elected or connected.
    pub(super) fn rank(&self) -> impl Ord + use<> {
        (!self.complete, self.id, Reverse(self.epoch), Reverse(self.connection))
    }

    pub(super) fn is_listing(&self) -> bool {
        self.next_topics.is_some()
    }

    pub(super) fn queues(&self, topic: &str) -> Option<BrokerQueues> {
        let queues = self.topics.get(topic)?;
        Some(BrokerQueues {
            broker_name: self.name.clone(),
            permission: if self.writable {
                queues.permission
            } else {
                queues.permission & !permission::WRITE
            },
            read_queue_count: queues.read_count,
            write_queue_count: queues.write_count,
            sys_flag: queues.sys_flag,
            old_sys_flag: queues.sys_flag,
        })
    }

    pub(super) fn topic_names(&self) -> impl Iterator<Item = &Arc<str>> {
        self.topics.keys()
    }

    pub(crate) fn topic_count(&self) -> usize {
        self.topics.len()
    }

    pub(super) fn stored_topic_count(&self) -> usize {
        self.topics.len() + self.next_topics.as_ref().map_or(0, Topics::len)
    }

    /// If the broker still has the topic, its next heartbeat brings the route back, as with Apache.
    pub(super) fn forget_topic(&mut self, topic: &str) {
        if self.topics.remove(topic).is_some() {
            self.version = None;
        }
    }
}

fn apply(topics: &mut Topics, topic: TopicRoute) {
    if topic.is_withdrawn() {
        topics.remove(&topic.name);
    } else {
        let TopicRoute { name, read_queue_count, write_queue_count, permission, sys_flag, .. } = topic;
        topics.insert(
            name,
            Queues { read_count: read_queue_count, write_count: write_queue_count, permission, sys_flag },
        );
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the broker {} (id {}, cluster {}) at {}", self.name, self.id, self.cluster, self.address)
    }
}
