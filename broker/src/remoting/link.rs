//! The broker's own requests to a client.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use apogee_config::BrokerConfig;
use apogee_message::names::TEMPLATE_TOPIC;
use apogee_message::{OffsetId, Record, properties};
use apogee_remoting::code::request::*;
use apogee_remoting::{CallError, Peer, headers};
use futures_util::future::BoxFuture;

use crate::clients::Link;
use crate::error::{BrokerError, Result};

/// Some clients never answer a request that they do not know.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct RemotingLink {
    pub(super) peer: Peer,
    pub(super) config: Arc<BrokerConfig>,
}

impl Link for RemotingLink {
    fn address(&self) -> SocketAddr {
        self.peer.remote_addr()
    }

    fn is_responsive(&self) -> bool {
        self.peer.has_room()
    }

    fn ask_to_rebalance(&self, group: &str) {
        if self.is_responsive() {
            self.peer.notify(NOTIFY_CONSUMER_IDS_CHANGED, &headers::Group { group }, &[]);
        }
    }

    fn check_transaction(&self, Record { message, placement }: &Record<'_>) {
        let unique_id = message.properties.get(properties::UNIQUE_ID).unwrap_or_default();
        let header = headers::CheckTransaction {
            topic: message.topic,
            broker_name: &self.config.broker_name,
            position: placement.position.0,
            table_offset: placement.queue_offset,
            message_id: unique_id,
            transaction_id: unique_id,
            offset_id: &OffsetId { store_host: placement.store_host, position: placement.position }
                .to_string(),
        };
        let mut record = Vec::new();
        message.encode(placement, &mut record);
        self.peer.notify(CHECK_TRANSACTION_STATE, &header, &record);
    }

    fn push_reply(&self, Record { message, placement }: &Record<'_>) -> BoxFuture<'static, Result<()>> {
        // Clients insist on the fields of a send, but read only those that describe the message.
        let header = headers::PushReply {
            producer_group: b"CLIENT_INNER_PRODUCER",
            topic: message.topic,
            template_topic: TEMPLATE_TOPIC,
            template_queue_count: 4,
            queue_id: message.queue_id,
            sys_flag: message.sys_flag,
            born_ms: message.born_ms,
            flag: message.flag,
            properties: message.properties.0,
            reconsume_count: message.reconsume_count,
            unit_mode: false,
            born_host: &message.born_host.to_string(),
            store_host: &placement.store_host.to_string(),
            store_ms: placement.store_ms,
        };
        let (response, address) = (
            self.peer.call(PUSH_REPLY_MESSAGE_TO_CLIENT, &header, message.body, CALL_TIMEOUT),
            self.address(),
        );
        Box::pin(async move {
            let taken = response.await.and_then(|response| response.success().map_err(CallError::from));
            taken.map(drop).map_err(|error| {
                BrokerError::Offline(format!("the requester at {address} did not take the reply: {error}"))
            })
        })
    }
}
