//! Headers of the requests between a broker and its clients.

use crate::fields::headers;

/// The bits of [`Pull::sys_flag`].
pub mod pull_flag {
    pub const COMMIT: i32 = 0x1;
    pub const MAY_HOLD: i32 = 0x2;
    pub const HAS_SUBSCRIPTION: i32 = 0x4;
    pub const CLASS_FILTER: i32 = 0x8;
}

headers! {
    /// Every kind of send. The one-letter names are those of the second version.
    Send<'a> {
        producer_group: Option<&'a [u8]> = "a" | "producerGroup",
        topic: &'a str = "b" | "topic",
        template_topic: Option<&'a [u8]> = "c" | "defaultTopic",
        /// How many queues the topic should have if this send creates it.
        template_queue_count: Option<i32> = "d" | "defaultTopicQueueNums",
        /// Negative if the broker should choose.
        queue_id: i32 = "e" | "queueId",
        sys_flag: i32 = "f" | "sysFlag",
        born_ms: i64 = "g" | "bornTimestamp",
        flag: i32 = "h" | "flag",
        properties: Option<&'a [u8]> = "i" | "properties",
        reconsume_count: Option<i32> = "j" | "reconsumeTimes",
        unit_mode: Option<bool> = "k" | "unitMode",
        reconsume_count_max: Option<i32> = "l" | "maxReconsumeTimes",
        batch: Option<bool> = "m" | "batch",
        broker_name: Option<&'a [u8]> = "n" | "bname",
    }

    SendReply<'a> {
        /// One offset id per message, joined by commas.
        offset_ids: &'a [u8] = "msgId",
        queue_id: u32 = "queueId",
        queue_offset: u64 = "queueOffset",
        unique_id: Option<&'a [u8]> = "transactionId",
        recall_handle: Option<&'a str> = "recallHandle",
        region: Option<&'a str> = "MSG_REGION",
        trace_on: Option<bool> = "TRACE_ON",
    }

    Pull<'a> {
        group: &'a str = "consumerGroup",
        topic: &'a str = "topic",
        queue_id: u32 = "queueId",
        queue_offset: i64 = "queueOffset",
        messages_max: u32 = "maxMsgNums",
        sys_flag: i32 = "sysFlag",
        commit_offset: i64 = "commitOffset",
        hold_ms: i64 = "suspendTimeoutMillis",
        expression: Option<&'a str> = "subscription",
        subscription_version: Option<i64> = "subVersion",
        expression_type: Option<&'a str> = "expressionType",
        bytes_max: Option<i32> = "maxMsgBytes",
    }

    PullReply {
        next_offset: u64 = "nextBeginOffset",
        min_offset: u64 = "minOffset",
        max_offset: u64 = "maxOffset",
        suggested_broker_id: u64 = "suggestWhichBrokerId",
    }

    QueryOffset<'a> {
        group: &'a str = "consumerGroup",
        topic: &'a str = "topic",
        queue_id: u32 = "queueId",
        /// False asks for the stored offset and no substitute.
        zero_if_not_found: Option<bool> = "setZeroIfNotFound",
    }

    CommitOffset<'a> {
        group: &'a str = "consumerGroup",
        topic: &'a str = "topic",
        queue_id: u32 = "queueId",
        offset: i64 = "commitOffset",
    }

    /// The requests that name only a queue.
    Queue<'a> {
        topic: &'a str = "topic",
        queue_id: u32 = "queueId",
    }

    SearchOffset<'a> {
        topic: &'a str = "topic",
        queue_id: u32 = "queueId",
        time_ms: i64 = "timestamp",
        /// `LOWER`, the default, or `UPPER`.
        boundary: Option<&'a str> = "boundaryType",
    }

    OffsetReply {
        offset: u64 = "offset",
    }

    TimeReply {
        time_ms: i64 = "timestamp",
    }

    /// The requests that name only a consumer group.
    Group<'a> {
        group: &'a str = "consumerGroup",
    }

    /// The requests that name only a topic.
    Topic<'a> {
        topic: &'a str = "topic",
    }

    DeleteGroup<'a> {
        group: &'a str = "groupName",
    }

    UnregisterClient<'a> {
        client_id: &'a str = "clientID",
        producer_group: Option<&'a str> = "producerGroup",
        consumer_group: Option<&'a str> = "consumerGroup",
    }

    CreateTopic<'a> {
        topic: &'a str = "topic",
        template_topic: Option<&'a str> = "defaultTopic",
        read_queue_count: u32 = "readQueueNums",
        write_queue_count: u32 = "writeQueueNums",
        permission: u32 = "perm",
        filter_type: Option<&'a str> = "topicFilterType",
        sys_flag: Option<i32> = "topicSysFlag",
        ordered: Option<bool> = "order",
        /// Changes such as `+message.type=FIFO,-other`.
        attributes: Option<&'a str> = "attributes",
        /// Our own: another broker passes on a topic that a send created, which must not replace one that exists.
        only_if_absent: Option<bool> = "onlyIfAbsent",
    }

    SendBack<'a> {
        position: u64 = "offset",
        group: &'a str = "group",
        /// 0 lets the broker choose; a negative level asks for the dead-letter topic.
        delay_level: i32 = "delayLevel",
        message_id: Option<&'a [u8]> = "originMsgId",
        origin_topic: Option<&'a str> = "originTopic",
        reconsume_count_max: Option<i32> = "maxReconsumeTimes",
    }

    EndTransaction<'a> {
        producer_group: &'a [u8] = "producerGroup",
        position: u64 = "commitLogOffset",
        /// One of the transaction states of `sysFlag`, or 0 for "unknown".
        decision: i32 = "commitOrRollback",
        message_id: Option<&'a [u8]> = "msgId",
    }

    CheckTransaction<'a> {
        topic: &'a str = "topic",
        broker_name: &'a str = "bname",
        position: u64 = "commitLogOffset",
        table_offset: u64 = "tranStateTableOffset",
        message_id: &'a [u8] = "msgId",
        transaction_id: &'a [u8] = "transactionId",
        offset_id: &'a str = "offsetMsgId",
    }

    Recall<'a> {
        topic: &'a str = "topic",
        handle: &'a str = "recallHandle",
    }

    RecallReply<'a> {
        message_id: &'a [u8] = "msgId",
    }

    QueryMessage<'a> {
        topic: &'a str = "topic",
        key: &'a [u8] = "key",
        messages_max: u32 = "maxNum",
        begin_ms: i64 = "beginTimestamp",
        end_ms: i64 = "endTimestamp",
        by_unique_id: Option<bool> = "_UNIQUE_KEY_QUERY",
        /// `K` for a key, `U` for a unique id or `T` for a tag.
        index_type: Option<&'a str> = "indexType",
    }

    QueryMessageReply {
        indexed_until_ms: u64 = "indexLastUpdateTimestamp",
        indexed_until_position: u64 = "indexLastUpdatePhyoffset",
    }

    ViewMessage<'a> {
        position: u64 = "offset",
        topic: Option<&'a str> = "topic",
    }

    /// A reply message on its way to the producer that asked for it.
    PushReply<'a> {
        producer_group: &'a [u8] = "producerGroup",
        topic: &'a str = "topic",
        template_topic: &'a str = "defaultTopic",
        template_queue_count: i32 = "defaultTopicQueueNums",
        queue_id: u32 = "queueId",
        sys_flag: i32 = "sysFlag",
        born_ms: i64 = "bornTimestamp",
        flag: i32 = "flag",
        properties: &'a [u8] = "properties",
        reconsume_count: i32 = "reconsumeTimes",
        unit_mode: bool = "unitMode",
        born_host: &'a str = "bornHost",
        store_host: &'a str = "storeHost",
        store_ms: u64 = "storeTimestamp",
    }
}
