//! Send-backs and dead letters, up to the limits of what a send accepts.

use apogee_remoting::code::response::*;
use serde_json::json;

use crate::harness::request::*;
use crate::harness::*;

const QUICK_RETRIES: &str = "messageDelayLevel=1s";

#[test]
fn retries_take_rising_levels_and_end_as_a_dead_letter_with_a_crash_at_each_step() {
    let (mut broker, mut client) = Broker::with_topic(&["messageDelayLevel=1h 1h 1s 1s 1h"]);
    let sent = client.ok(send(TOPIC, "bitter").property("UNIQ_KEY", "id"));
    let mut position = sent.position();
    for (count, topic, offset, level) in
        [(1, RETRY_TOPIC, 0, Some("3")), (2, RETRY_TOPIC, 1, Some("4")), (3, DEAD_LETTER_TOPIC, 0, None)]
    {
        client.ok(send_back(position).with("originMsgId", "id").with("maxReconsumeTimes", 2));
        client = broker.restart();
        let copy = client.receive(topic, offset);
        assert_eq!((copy.reconsume_count, copy.properties.get("DELAY").map(String::as_str)), (count, level));
        assert_eq!(copy.properties["RETRY_TOPIC"], TOPIC);
        assert_eq!(copy.properties["ORIGIN_MESSAGE_ID"], sent.field("msgId"));
        position = copy.position;
    }
    assert_eq!(client.bodies(TOPIC), ["bitter"]);
}

#[test]
fn a_retry_is_neither_a_transaction_nor_a_timer_again() {
    let (_broker, mut client) = Broker::with_topic(&[QUICK_RETRIES]);
    let half = client.ok(send_half(TOPIC, "sent back").property("TIMER_DELAY_MS", 1)).position();
    client.ok(commit(half));
    let position = client.receive(TOPIC, 0).position;
    client.ok(send_back(position));
    assert_eq!(client.receive(RETRY_TOPIC, 0).body, "sent back");

    let resent = send_half(RETRY_TOPIC, "resent").property("TIMER_DELAY_SEC", 3600);
    client.ok(resent.clone().with("j", 1).property("DELAY", 3));
    assert_eq!(client.receive(RETRY_TOPIC, 1).body, "resent");
    client.ok(resent.with("j", 17));
    assert_eq!(client.bodies(DEAD_LETTER_TOPIC), ["resent"]);
}

#[test]
fn the_largest_message_of_the_longest_names_is_retried_and_dead_lettered_in_the_smallest_segments() {
    let (topic, group, body) = ("t".repeat(127), "g".repeat(120), "b".repeat(4 << 20));
    let mut broker = Broker::start(&[QUICK_RETRIES, "mappedFileSizeCommitLog=65536"]);
    let mut client = broker.connect();
    let unpadded = send(&topic, &*body).property("TRAN_MSG", true).property("TIMER_DELAY_MS", 1);
    let padding = "p".repeat((30 << 10) - unpadded.fields["i"].len() - "pad\x01\x02".len());
    client.refused(unpadded.clone().property("pad", format!("{padding}p")), MESSAGE_ILLEGAL, "properties");
    let half = client.ok(unpadded.property("pad", &padding)).position();
    client.ok(commit(half));

    let mut copy = client.receive(&topic, 0);
    for prefix in ["%RETRY%", "%DLQ%"] {
        client.ok(send_back(copy.position).with("group", &group).with("maxReconsumeTimes", 1));
        client = broker.restart();
        copy = client.receive(&format!("{prefix}{group}"), 0);
        assert!(copy.body == body && copy.properties["pad"] == padding);
    }
    // A consumer whose send-back fails sends all that it got to the retry topic.
    let resent = send(&format!("%RETRY%{group}"), body);
    client.ok(copy.properties.iter().fold(resent, |send, (name, value)| send.property(name, value)));
}

#[test]
fn nothing_is_dropped_at_extreme_counts_or_without_retry_queues() {
    let (_broker, mut client) = Broker::with_topic(&[QUICK_RETRIES]);
    let [lowest, highest] =
        [i32::MIN, i32::MAX].map(|count| client.ok(send(TOPIC, "x").with("j", count)).position());
    client.ok(send_back(lowest).with("delayLevel", i32::MAX));
    assert_eq!(client.receive(RETRY_TOPIC, 0).reconsume_count, 1);
    client.ok(send_back(lowest).with("delayLevel", i32::MIN));
    client.ok(send_back(highest).with("maxReconsumeTimes", i32::MAX));
    client.ok(set_group(json!({"groupName": GROUP, "retryQueueNums": 0})));
    client.ok(send_back(lowest));
    client.ok(send(RETRY_TOPIC, "x").with("j", i32::MIN));
    assert_eq!(client.messages(DEAD_LETTER_TOPIC).len(), 4);
}
