//! What a pull finds, and when it waits.

use apogee_remoting::code::response::*;

use crate::harness::request::*;
use crate::harness::*;

#[test]
fn each_outcome_says_where_to_go_on() {
    let (_broker, mut client) = Broker::with_topic(&[]);
    client.refused(pull(TOPIC, 0), PULL_NOT_FOUND, "");
    client.ok(send_batch(TOPIC, &[("a", "TAGS\x01Aa"), ("b", "TAGS\x01BB"), ("c", "n\x015")]));
    for (request, code, next_offset, bodies) in [
        (pull(TOPIC, 0), SUCCESS, 3, "abc"),
        (pull(TOPIC, 1).with("maxMsgNums", 1), SUCCESS, 2, "b"),
        (pull(TOPIC, 0).with("maxMsgBytes", 1), SUCCESS, 1, "a"),
        (pull(TOPIC, 0).with("subscription", "BB"), SUCCESS, 3, "b"),
        (pull(TOPIC, 0).with("subscription", "n > 4").with("expressionType", "SQL92"), SUCCESS, 3, "c"),
        (pull(TOPIC, 0).with("subscription", "other"), PULL_RETRY_IMMEDIATELY, 3, ""),
        (pull(TOPIC, 3), PULL_NOT_FOUND, 3, ""),
        (pull(TOPIC, 0).with("queueOffset", -1), PULL_OFFSET_MOVED, 0, ""),
    ] {
        let reply = client.call(request).expect(code, "");
        assert_eq!((reply.number("nextBeginOffset"), &*reply.bodies().concat()), (next_offset, bodies));
        assert_eq!((reply.number("minOffset"), reply.number("maxOffset")), (0, 3));
    }
}

#[test]
fn a_costly_filter_is_tried_on_few_messages_at_a_time() {
    let (_broker, mut client) = Broker::with_topic(&[]);
    client.ok(send_batch(TOPIC, &[("x", "n\x015"); 1000]));
    let costly =
        pull(TOPIC, 0).with("expressionType", "SQL92").with("subscription", ["n = 1"; 20_000].join(" OR "));
    let next_offset = client.call(costly).expect(PULL_RETRY_IMMEDIATELY, "").number("nextBeginOffset");
    assert!((1..20).contains(&next_offset), "{next_offset}");
}

#[test]
fn a_held_pull_wakes_for_a_message_that_it_wants() {
    let (broker, mut producer) = Broker::with_topic(&[]);
    let mut client = broker.connect();
    let held = client.begin_held(pull(TOPIC, 0).with("subscription", "red").held());
    producer.ok(send(TOPIC, "unwanted").property("TAGS", "blue"));
    producer.ok(send(TOPIC, "wanted").property("TAGS", "red"));
    assert_eq!(client.finish(held).bodies(), ["wanted"]);
}

#[test]
fn a_held_pull_ends_with_its_time_or_its_topic() {
    let (_broker, mut client) = Broker::with_topic(&[]);
    let started = std::time::Instant::now();
    client.refused(pull(TOPIC, 0).held().with("suspendTimeoutMillis", 100), PULL_NOT_FOUND, "");
    assert!(started.elapsed().as_millis() >= 100);

    let held = client.begin_held(pull(TOPIC, 0).held());
    client.ok(delete_topic(TOPIC));
    client.finish(held).expect(TOPIC_NOT_EXIST, TOPIC);
}

#[test]
fn a_pull_commits_on_arrival_and_not_again_when_it_wakes() {
    let (_broker, mut client) = Broker::with_topic(&[]);
    client.ok(send_batch(TOPIC, &[("x", ""); 2]));
    let held = client.begin_held(pull(TOPIC, 2).with("sysFlag", 5).with("commitOffset", 1).held());
    assert_eq!(client.ok(stored_offset(TOPIC)).number("offset"), 1);
    client.ok(commit_offset(TOPIC, 2));
    client.ok(send(TOPIC, "x"));
    client.finish(held).expect(SUCCESS, "");
    assert_eq!(client.ok(stored_offset(TOPIC)).number("offset"), 2);
}
