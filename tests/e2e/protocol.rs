//! Frames, ports, and the answer to each kind of bad request.

use std::io::Write;
use std::net::SocketAddr;

use apogee_remoting::code::request::*;
use apogee_remoting::code::response::*;
use apogee_remoting::{Encoding, Head};
use serde_json::json;

use crate::harness::request::*;
use crate::harness::*;

#[test]
fn both_ports_answer_in_the_encoding_of_the_request() {
    let (broker, mut main) = Broker::with_topic(&[]);
    let mut vip = Connection::open(SocketAddr::new(broker.addr.ip(), broker.addr.port() - 2));
    for encoding in [Encoding::Json, Encoding::Binary] {
        for client in [&mut main, &mut vip] {
            let sent = client.ok(send(TOPIC, "tea").property("note", "\"茶\"\\").encoding(encoding));
            let pulled = client.ok(pull(TOPIC, sent.number("queueOffset")).encoding(encoding));
            assert_eq!([sent.0.head.encoding, pulled.0.head.encoding], [encoding; 2]);
            assert_eq!(pulled.messages()[0].properties["note"], "\"茶\"\\");
            assert_eq!(pulled.messages()[0].position, sent.position());
        }
        assert_eq!(
            broker.name_server.connect().ok(route(TOPIC).encoding(encoding)).0.head.encoding,
            encoding
        );
    }
}

#[test]
fn a_frame_may_arrive_byte_by_byte_and_a_one_way_request_gets_no_answer() {
    let (_broker, mut client) = Broker::with_topic(&[]);
    let one_way = Request { head: Head::one_way(SEND_MESSAGE_V2, 0), ..send(TOPIC, "slow") };
    one_way.encode(-1).chunks(1).for_each(|byte| client.socket.write_all(byte).unwrap());
    assert_eq!(client.receive(TOPIC, 0).body, "slow");
    client.socket.shutdown(std::net::Shutdown::Write).unwrap();
    assert!(client.is_cut_off());
}

#[test]
fn a_malformed_frame_closes_its_connection_alone() {
    let (broker, mut bystander) = Broker::with_topic(&[]);
    let malformed: [&[u8]; 7] = [
        b"\0\0\0\0",
        b"\x01\0\0\0",
        b"GET / HTTP/1.1\r\n",
        b"\0\0\0\x06\0\0\0\x09{}",
        b"\0\0\0\x06\x07\0\0\x02{}",
        b"\0\0\0\x06\0\0\0\x02{]",
        b"\0\0\0\x06\x01\0\0\x02\0\0",
    ];
    for bytes in malformed {
        for mut client in [broker.connect(), broker.name_server.connect()] {
            let earlier = client.begin(send(TOPIC, "earlier"));
            client.socket.write_all(bytes).unwrap();
            client.finish(earlier);
            assert!(client.is_cut_off(), "{}", bytes.escape_ascii());
        }
    }
    assert_eq!(bystander.messages(TOPIC).len(), malformed.len());
    broker.name_server.connect().ok(route(TOPIC));
    broker.program.wait_for_line(&["closing the connection", "over the limit"]);
}

#[test]
fn an_unknown_code_is_named() {
    let broker = Broker::start(&[]);
    for mut client in [broker.connect(), broker.name_server.connect()] {
        client.refused(Request::new(UNKNOWN_CODE), REQUEST_CODE_NOT_SUPPORTED, "9999");
    }
}

#[test]
fn a_bad_send_gets_its_cause_and_uses_no_offset() {
    let (broker, mut client) = Broker::with_topic(&["maxMessageSize=1000"]);
    let good = || send(TOPIC, "good");
    let batch = |second| send_batch(TOPIC, &[("good", ""), second]);
    let oversized = "x".repeat(30 << 10);
    let mut cut_short = batch(("good", ""));
    cut_short.body.pop();
    for (request, code, cause) in [
        (good().without("b"), INVALID_PARAMETER, "topic is missing"),
        (good().with("e", "one"), INVALID_PARAMETER, "queueId"),
        (good().with("e", 4), INVALID_PARAMETER, "no queue 4"),
        (good().with("g", "9223372036854775808"), INVALID_PARAMETER, "bornTimestamp"),
        (send("../up", "x"), INVALID_PARAMETER, "only letters"),
        (send(&"t".repeat(128), "x"), INVALID_PARAMETER, "limit is 127"),
        (send("unborn", "x").with("e", 4), INVALID_PARAMETER, "no queue 4"),
        (send("unborn", "x").with("c", TOPIC), TOPIC_NOT_EXIST, "unborn"),
        (send("SCHEDULE_TOPIC_XXXX", "x"), NO_PERMISSION, "reserved"),
        (send("TRANS_CHECK_MAX_TIME_TOPIC", "x"), NO_PERMISSION, "only the broker"),
        (send(TOPIC, ""), MESSAGE_ILLEGAL, "empty"),
        (send(TOPIC, [0; 1001]), MESSAGE_ILLEGAL, "maxMessageSize"),
        (good().property("big", &oversized), MESSAGE_ILLEGAL, "properties"),
        (good().property("DELAY", "soon"), MESSAGE_ILLEGAL, "DELAY"),
        (good().property("TIMER_DELIVER_MS", i64::MAX), MESSAGE_ILLEGAL, "timerMaxDelaySec"),
        (good().property("TRAN_MSG", true).without("a"), MESSAGE_ILLEGAL, "producer group"),
        (good().code(SEND_REPLY_MESSAGE_V2), INVALID_PARAMETER, "REPLY_TO_CLIENT"),
        (
            good().code(SEND_REPLY_MESSAGE_V2).property("REPLY_TO_CLIENT", "gone"),
            SYSTEM_ERROR,
            "not connected",
        ),
        (send_batch(TOPIC, &[]), MESSAGE_ILLEGAL, "empty"),
        (cut_short, MESSAGE_ILLEGAL, "message 2"),
        (batch(("", "")), MESSAGE_ILLEGAL, "empty"),
        (batch(("x", "DELAY\x011")), MESSAGE_ILLEGAL, "cannot be delayed"),
        (batch(("x", "TRAN_MSG\x01true")), MESSAGE_ILLEGAL, "cannot be transactional"),
        (batch(("x", "")).property("TIMER_DELAY_SEC", 5), MESSAGE_ILLEGAL, "cannot be delayed"),
        (batch(("x", "")).property("UNIQ_KEY", &oversized), MESSAGE_ILLEGAL, "properties"),
        (send_batch(RETRY_TOPIC, &[("x", "")]), MESSAGE_ILLEGAL, "no batches"),
    ] {
        client.refused(request, code, cause);
    }
    assert_eq!(client.ok(good()).number("queueOffset"), 0);
    broker.name_server.connect().refused(route("unborn"), TOPIC_NOT_EXIST, "");
}

#[test]
fn other_bad_requests_get_their_causes() {
    let (_broker, mut client) = Broker::with_topic(&[]);
    for (request, code, cause) in [
        (pull("absent", 0), TOPIC_NOT_EXIST, "absent"),
        (pull(TOPIC, 0).with("queueId", 4), INVALID_PARAMETER, "no queue 4"),
        (pull(TOPIC, 0).with("maxMsgNums", 0), INVALID_PARAMETER, "at least one"),
        (pull(TOPIC, 0).with("consumerGroup", "a b"), INVALID_PARAMETER, "group name"),
        (pull(TOPIC, 0).with("sysFlag", 8), REQUEST_CODE_NOT_SUPPORTED, "class filters"),
        (pull(TOPIC, 0).with("expressionType", "REGEX"), SUBSCRIPTION_PARSE_FAILED, "REGEX"),
        (pull(TOPIC, 0).with("expressionType", "SQL92"), SUBSCRIPTION_PARSE_FAILED, "at character 1"),
        (member_pull(TOPIC, 0), SUBSCRIPTION_NOT_EXIST, "heartbeat"),
        (commit_offset(TOPIC, 0).with("commitOffset", -1), INVALID_PARAMETER, "negative"),
        (max_offset(TOPIC).with("queueId", 4), INVALID_PARAMETER, "no queue 4"),
        (Request::new(HEART_BEAT).body("{"), INVALID_PARAMETER, "body"),
        (heartbeat("", consumer(&[])), INVALID_PARAMETER, "client id"),
        (members(), SYSTEM_ERROR, "no member"),
        (commit(0).with("commitOrRollback", 5), INVALID_PARAMETER, "not a decision"),
        (recall(TOPIC, "!"), ILLEGAL_OPERATION, "handle"),
        (create_topic("wide", 65_536), INVALID_PARAMETER, "65535"),
        (create_topic("odd", 1).with("perm", 16), INVALID_PARAMETER, "permission"),
        (create_topic("odd", 1).with("attributes", "type"), INVALID_PARAMETER, "+name=value"),
        (delete_topic("TBW102"), NO_PERMISSION, "belongs to the broker"),
        (delete_topic("a\nb"), INVALID_PARAMETER, "only letters"),
        (delete_group(""), INVALID_PARAMETER, "empty"),
        (set_group(json!({"groupName": "g".repeat(121)})), INVALID_PARAMETER, "limit is 120"),
    ] {
        client.refused(request, code, cause);
    }
}

#[test]
fn permissions_of_topics_and_groups_are_enforced() {
    let (_broker, mut client) = Broker::with_topic(&[]);
    client.ok(create_topic(TOPIC, 4).with("perm", 2));
    client.ok(send(TOPIC, "written"));
    client.refused(pull(TOPIC, 0), NO_PERMISSION, "not readable");
    client.ok(create_topic(TOPIC, 4).with("perm", 4));
    client.refused(send(TOPIC, "refused"), NO_PERMISSION, "not writable");
    assert_eq!(client.bodies(TOPIC), ["written"]);
    client.ok(set_group(json!({"groupName": GROUP, "consumeEnable": false})));
    client.refused(pull(TOPIC, 0), NO_PERMISSION, "switched off");
}

#[test]
fn what_a_setting_switches_off_is_refused_with_its_name() {
    for (setting, request, code) in [
        ("brokerPermission=4", send(TOPIC, "x"), NO_PERMISSION),
        ("brokerPermission=2", pull(TOPIC, 0), NO_PERMISSION),
        ("autoCreateTopicEnable=false", send("new", "x"), TOPIC_NOT_EXIST),
        ("autoCreateSubscriptionGroup=false", pull(TOPIC, 0), SUBSCRIPTION_GROUP_NOT_EXIST),
        ("rejectTransactionMessage=true", send_half(TOPIC, "x"), NO_PERMISSION),
        ("timerWheelEnable=false", send(TOPIC, "x").property("TIMER_DELAY_SEC", 9), MESSAGE_ILLEGAL),
        ("messageIndexEnable=false", query_key(TOPIC, "k", 1), REQUEST_CODE_NOT_SUPPORTED),
        (
            "enablePropertyFilter=false",
            pull(TOPIC, 0).with("expressionType", "SQL92"),
            SUBSCRIPTION_PARSE_FAILED,
        ),
    ] {
        let (_broker, mut client) = Broker::with_topic(&[setting]);
        client.refused(request, code, setting.split_once('=').unwrap().0);
    }
}

#[test]
fn a_commit_log_offset_must_be_that_of_the_message_meant() {
    let (_broker, mut client) = Broker::with_topic(&[]);
    let plain = client.ok(send(TOPIC, "plain").property("UNIQ_KEY", "P")).position();
    let half = client.ok(send_half(TOPIC, "half").property("UNIQ_KEY", "H")).position();
    let timer = client.ok(send(TOPIC, "timer").property("TIMER_DELAY_SEC", 3600)).position();
    let record = client.ok(view(plain)).0.body.into_owned();
    let record_in_a_body = client.ok(send(TOPIC, record)).position() + 88;

    for position in [0, plain + 1, record_in_a_body, 1 << 22, i64::MAX as u64] {
        for request in [view(position), send_back(position), commit(position), roll_back(position)] {
            client.refused(request, SYSTEM_ERROR, "no message is stored");
        }
    }
    for request in [
        send_back(half),
        send_back(timer),
        send_back(plain).with("originMsgId", "H"),
        commit(plain),
        commit(timer),
        commit(half).with("msgId", "P"),
        roll_back(half).with("producerGroup", "strangers"),
    ] {
        client.refused(request, INVALID_PARAMETER, "commit-log offset");
    }
    client.refused(view(plain).with("topic", "other"), NO_PERMISSION, "another topic");
    client.ok(commit(half).with("msgId", "H"));
    assert_eq!(client.messages(TOPIC).len(), 3);
}

#[test]
fn a_key_is_found_among_colliding_ones_and_as_often_as_asked() {
    let (_broker, mut client) = Broker::with_topic(&[]);
    client.ok(send(TOPIC, "needle").property("KEYS", "Aa"));
    client.ok(send_batch(TOPIC, &[("hay", "KEYS\x01BB"); 100]));
    client.ok(send("other", "elsewhere").property("KEYS", "Aa"));
    assert_eq!(client.ok(query_key(TOPIC, "Aa", 32)).bodies(), ["needle"]);
    assert_eq!(client.ok(query_key(TOPIC, "BB", 90)).messages().len(), 90);
    client.refused(query_key(TOPIC, "A", 32), QUERY_NOT_FOUND, "no message");

    for _ in 0..5 {
        client.ok(send(TOPIC, vec![b'x'; 4 << 20]).property("KEYS", "large"));
    }
    assert_eq!(client.ok(query_key(TOPIC, "large", 32)).messages().len(), 3, "as many as fit a frame");
}
