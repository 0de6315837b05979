//! Members that come, go and disagree.

use apogee_remoting::code::request::NOTIFY_CONSUMER_IDS_CHANGED;
use apogee_remoting::code::response::*;
use serde_json::json;

use crate::harness::request::*;
use crate::harness::*;

const RED_BLUE_RED: [(&str, &str); 3] = [("r1", "TAGS\x01red"), ("b", "TAGS\x01blue"), ("r2", "TAGS\x01red")];

#[test]
fn members_hear_of_each_other_and_a_closed_socket_is_a_leave() {
    let (broker, _) = Broker::with_topic(&[]);
    let _old = broker.join("a", &[(TOPIC, "*")]);
    let mut newcomer = broker.join("b", &[(TOPIC, "*")]);
    assert_eq!(newcomer.notice(NOTIFY_CONSUMER_IDS_CHANGED).field("consumerGroup"), GROUP);
    assert_eq!(newcomer.ok(members()).json(), json!({"consumerIdList": ["a", "b"]}));
    drop(newcomer);
    wait_until("the leave", || broker.connect().ok(members()).json() == json!({"consumerIdList": ["a"]}));
}

#[test]
fn a_silent_member_is_dropped() {
    let (broker, mut client) = Broker::with_topic(&["channelExpiredTimeout=100"]);
    let _silent = broker.join("silent", &[(TOPIC, "*")]);
    broker.program.wait_for_line(&["dropped the client", "silent"]);
    client.refused(members(), SYSTEM_ERROR, "no member");
}

#[test]
fn a_queue_waits_at_a_message_that_only_another_member_wants() {
    let (broker, mut producer) = Broker::with_topic(&[]);
    let mut red = broker.join("likes-red", &[(TOPIC, "red")]);
    let mut blue = broker.join("likes-blue", &[(TOPIC, "blue")]);
    producer.ok(send_batch(TOPIC, &RED_BLUE_RED));

    let reply = red.ok(member_pull(TOPIC, 0));
    assert_eq!((reply.bodies(), reply.number("nextBeginOffset")), (vec!["r1".into()], 1));
    assert_eq!(red.call(member_pull(TOPIC, 1)).expect(PULL_NOT_FOUND, "agree").number("nextBeginOffset"), 1);
    assert_eq!(blue.ok(member_pull(TOPIC, 1)).bodies(), ["b"]);
    broker.program.wait_for_line(&["WARN", "disagree", "likes-red", "likes-blue"]);
    broker.program.wait_for_line(&["WARN", "queue 0 of orders waits at offset 1", "likes-red"]);

    let held = red.begin_held(member_pull(TOPIC, 1).held());
    red.ok(heartbeat("likes-red", consumer(&[(TOPIC, "red || blue")])));
    assert_eq!(red.finish(held).bodies(), ["b", "r2"]);
}

#[test]
fn a_waiting_queue_goes_on_when_the_other_member_leaves() {
    let (broker, mut producer) = Broker::with_topic(&[]);
    let (mut red, blue) = (broker.join("a", &[(TOPIC, "red")]), broker.join("b", &[(TOPIC, "blue")]));
    producer.ok(send_batch(TOPIC, &RED_BLUE_RED));
    let held = red.begin_held(member_pull(TOPIC, 1).held());
    drop(blue);
    assert_eq!(red.finish(held).bodies(), ["r2"]);
    broker.program.wait_for_line(&["agree again"]);
}

#[test]
fn broadcasting_members_may_differ() {
    let (broker, mut producer) = Broker::with_topic(&[]);
    let [mut red, _blue] = ["red", "blue"].map(|tag| {
        let (mut member, mut entry) = (broker.connect(), consumer(&[(TOPIC, tag)]));
        entry["messageModel"] = "BROADCASTING".into();
        member.ok(heartbeat(tag, entry));
        member
    });
    producer.ok(send_batch(TOPIC, &RED_BLUE_RED));
    assert_eq!(red.ok(member_pull(TOPIC, 0)).bodies(), ["r1", "r2"]);
}

#[test]
fn a_topic_stays_subscribed_while_one_member_reads_it() {
    let (broker, mut producer) = Broker::with_topic(&[]);
    let mut old = broker.join("old-release", &[(TOPIC, "*")]);
    let _new = broker.join("new-release", &[("other", "*")]);
    producer.ok(send(TOPIC, "kept"));
    assert_eq!(old.ok(member_pull(TOPIC, 0)).bodies(), ["kept"]);
    broker.program.wait_for_line(&["WARN", "\"orders\" is read", "not by \"new-release\""]);
}

#[test]
fn a_shared_client_id_is_listed_once_and_warned_about() {
    let (broker, _) = Broker::with_topic(&[]);
    let [mut first, second] = [(); 2].map(|()| broker.join("twin", &[(TOPIC, "*")]));
    let [first_addr, second_addr] =
        [&first, &second].map(|twin| twin.socket.local_addr().unwrap().to_string());
    broker.program.wait_for_line(&["WARN", "share the client id \"twin\"", &first_addr, &second_addr]);
    assert_eq!(first.ok(members()).json(), json!({"consumerIdList": ["twin"]}));
    drop(second);
    broker.program.wait_for_line(&["agree again"]);
    assert_eq!(first.ok(members()).json(), json!({"consumerIdList": ["twin"]}));
}

#[test]
fn a_queue_keeps_waiting_through_a_restart_until_the_others_can_be_back() {
    let (mut broker, mut producer) = Broker::with_topic(&[]);
    let (mut red, _blue) = (broker.join("a", &[(TOPIC, "red")]), broker.join("b", &[(TOPIC, "blue")]));
    producer.ok(send_batch(TOPIC, &RED_BLUE_RED));
    let own_filter = || pull(TOPIC, 1).with("subscription", "red");
    let held = red.begin_held(own_filter().held());
    broker.program.stop();
    assert_eq!(red.finish(held).expect(PULL_NOT_FOUND, "agree").number("nextBeginOffset"), 1);

    broker.restart().call(own_filter()).expect(PULL_NOT_FOUND, "agree");
    broker.join("a", &[(TOPIC, "red")]).call(member_pull(TOPIC, 1)).expect(PULL_NOT_FOUND, "agree");
    assert_eq!(broker.join("c", &[(TOPIC, "red || blue")]).ok(member_pull(TOPIC, 1)).bodies(), ["b", "r2"]);
}
