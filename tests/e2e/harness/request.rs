//! Requests as clients send them, for queue 0 and [`GROUP`] unless a test changes a field.
//!
//! Field names are spelt out here, so that a slip in the servers' own headers cannot cancel out.

use std::collections::BTreeMap;

use apogee_message::{Properties, batch};
use apogee_remoting::code::request::*;
use apogee_remoting::{Encoding, FieldWriter, Head, WriteFields};
use serde_json::{Value, json};

use super::{GROUP, PATIENCE};

pub(crate) const UNKNOWN_CODE: i32 = 9999;
pub(crate) const PRODUCER_GROUP: &str = "shop";

#[derive(Debug, Clone)]
pub(crate) struct Request {
    pub(crate) head: Head,
    pub(crate) fields: BTreeMap<&'static str, String>,
    pub(crate) body: Vec<u8>,
}

impl Request {
    pub(crate) fn new(code: i32) -> Self {
        Self { head: Head::request(code, 0), fields: BTreeMap::new(), body: Vec::new() }
    }

    pub(crate) fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.fields.insert(name, value.to_string());
        self
    }

    pub(crate) fn without(mut self, name: &str) -> Self {
        self.fields.remove(name);
        self
    }

    pub(crate) fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub(crate) fn json(self, body: Value) -> Self {
        self.body(body.to_string())
    }

    pub(crate) fn code(self, code: i32) -> Self {
        Self { head: Head { code, ..self.head }, ..self }
    }

    pub(crate) fn encoding(self, encoding: Encoding) -> Self {
        Self { head: Head { encoding, ..self.head }, ..self }
    }

    /// Adds a property to a send.
    pub(crate) fn property(mut self, name: &str, value: impl ToString) -> Self {
        self.fields.entry("i").or_default().push_str(&format!("{name}\x01{}\x02", value.to_string()));
        self
    }

    /// Lets the broker hold a pull.
    pub(crate) fn held(self) -> Self {
        let flags: i32 = self.fields["sysFlag"].parse().unwrap();
        self.with("sysFlag", flags | 2).with("suspendTimeoutMillis", 2 * PATIENCE.as_millis())
    }

    pub(crate) fn encode(&self, opaque: i32) -> Vec<u8> {
        let mut frame = Vec::new();
        Head { opaque, ..self.head }.encode(&mut frame, "", self, &self.body);
        frame
    }
}

impl WriteFields for Request {
    fn write_fields(&self, writer: &mut FieldWriter<'_>) {
        self.fields.iter().for_each(|(name, value)| writer.bytes(name.as_bytes(), value.as_bytes()));
    }
}

pub(crate) fn route(topic: &str) -> Request {
    Request::new(GET_ROUTEINFO_BY_TOPIC).with("topic", topic)
}

pub(crate) fn create_topic(topic: &str, queue_count: u32) -> Request {
    let request = Request::new(UPDATE_AND_CREATE_TOPIC).with("topic", topic).with("perm", 6);
    request.with("readQueueNums", queue_count).with("writeQueueNums", queue_count)
}

pub(crate) fn delete_topic(topic: &str) -> Request {
    Request::new(DELETE_TOPIC_IN_BROKER).with("topic", topic)
}

pub(crate) fn set_group(settings: Value) -> Request {
    Request::new(UPDATE_AND_CREATE_SUBSCRIPTIONGROUP).json(settings)
}

pub(crate) fn delete_group(group: &str) -> Request {
    Request::new(DELETE_SUBSCRIPTIONGROUP).with("groupName", group)
}

pub(crate) fn send(topic: &str, body: impl Into<Vec<u8>>) -> Request {
    let request =
        Request::new(SEND_MESSAGE_V2).with("a", PRODUCER_GROUP).with("b", topic).with("c", "TBW102");
    request.with("d", 4).with("e", 0).with("f", 0).with("g", 1).with("h", 0).with("j", 0).body(body)
}

/// Each item is a body and its properties in wire form.
pub(crate) fn send_batch(topic: &str, items: &[(&str, &str)]) -> Request {
    let mut encoded = Vec::new();
    for (body, properties) in items {
        batch::Item { flag: 0, body: body.as_bytes(), properties: Properties(properties.as_bytes()) }
            .encode(&mut encoded);
    }
    send(topic, encoded).code(SEND_BATCH_MESSAGE)
}

pub(crate) fn send_half(topic: &str, body: &str) -> Request {
    send(topic, body).property("TRAN_MSG", true).property("PGROUP", PRODUCER_GROUP)
}

pub(crate) fn commit(position: u64) -> Request {
    let request = Request::new(END_TRANSACTION).with("producerGroup", PRODUCER_GROUP);
    request.with("commitLogOffset", position).with("commitOrRollback", 8)
}

pub(crate) fn roll_back(position: u64) -> Request {
    commit(position).with("commitOrRollback", 12)
}

pub(crate) fn send_back(position: u64) -> Request {
    Request::new(CONSUMER_SEND_MSG_BACK).with("group", GROUP).with("offset", position).with("delayLevel", 0)
}

pub(crate) fn recall(topic: &str, handle: &str) -> Request {
    Request::new(RECALL_MESSAGE).with("topic", topic).with("recallHandle", handle)
}

pub(crate) fn about_queue(code: i32, topic: &str) -> Request {
    Request::new(code).with("consumerGroup", GROUP).with("topic", topic).with("queueId", 0)
}

pub(crate) fn pull(topic: &str, offset: u64) -> Request {
    let request = about_queue(PULL_MESSAGE, topic).with("queueOffset", offset).with("maxMsgNums", 32);
    request
        .with("sysFlag", 4)
        .with("subscription", "*")
        .with("commitOffset", 0)
        .with("suspendTimeoutMillis", 0)
}

/// A pull that relies on the subscription in the connection's heartbeat.
pub(crate) fn member_pull(topic: &str, offset: u64) -> Request {
    pull(topic, offset).with("sysFlag", 0).without("subscription")
}

pub(crate) fn min_offset(topic: &str) -> Request {
    about_queue(GET_MIN_OFFSET, topic)
}

pub(crate) fn max_offset(topic: &str) -> Request {
    about_queue(GET_MAX_OFFSET, topic)
}

pub(crate) fn query_offset(topic: &str) -> Request {
    about_queue(QUERY_CONSUMER_OFFSET, topic)
}

pub(crate) fn stored_offset(topic: &str) -> Request {
    query_offset(topic).with("setZeroIfNotFound", false)
}

pub(crate) fn commit_offset(topic: &str, offset: u64) -> Request {
    about_queue(UPDATE_CONSUMER_OFFSET, topic).with("commitOffset", offset)
}

pub(crate) fn view(position: u64) -> Request {
    Request::new(VIEW_MESSAGE_BY_ID).with("offset", position)
}

pub(crate) fn query_key(topic: &str, key: &str, count: u32) -> Request {
    let request = Request::new(QUERY_MESSAGE).with("topic", topic).with("key", key).with("maxNum", count);
    request.with("beginTimestamp", 0).with("endTimestamp", i64::MAX)
}

/// A push consumer's entry in a heartbeat, with a tag expression for each topic.
pub(crate) fn consumer(subscriptions: &[(&str, &str)]) -> Value {
    let entry = |(topic, tags): &(&str, &str)| json!({"topic": topic, "subString": tags, "subVersion": 1});
    json!({
        "groupName": GROUP,
        "consumeType": "CONSUME_PASSIVELY",
        "messageModel": "CLUSTERING",
        "consumeFromWhere": "CONSUME_FROM_LAST_OFFSET",
        "subscriptionDataSet": subscriptions.iter().map(entry).collect::<Value>(),
    })
}

pub(crate) fn heartbeat(client_id: &str, consumer: Value) -> Request {
    Request::new(HEART_BEAT).json(json!({"clientID": client_id, "consumerDataSet": [consumer]}))
}

pub(crate) fn producer_heartbeat() -> Request {
    Request::new(HEART_BEAT)
        .json(json!({"clientID": "till", "producerDataSet": [{"groupName": PRODUCER_GROUP}]}))
}

pub(crate) fn members() -> Request {
    Request::new(GET_CONSUMER_LIST_BY_GROUP).with("consumerGroup", GROUP)
}

pub(crate) fn lock(client_id: &str, topic: &str) -> Request {
    let queue = json!({"topic": topic, "brokerName": "broker-a", "queueId": 0});
    Request::new(LOCK_BATCH_MQ).json(json!({"consumerGroup": GROUP, "clientId": client_id, "mqSet": [queue]}))
}
