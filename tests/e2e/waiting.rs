//! Delay levels and timers.

use apogee_remoting::code::response::*;
use apogee_store::now_ms;

use crate::harness::request::*;
use crate::harness::*;

#[test]
fn no_kind_of_delay_ends_early_or_twice_across_a_crash() {
    let (mut broker, mut client) = Broker::with_topic(&["messageDelayLevel=1s"]);
    let due_ms = now_ms() + 1000;
    let delays = [
        ("DELAY", 1),
        ("DELAY", 99),
        ("TIMER_DELAY_SEC", 1),
        ("TIMER_DELAY_MS", 1000),
        ("TIMER_DELIVER_MS", due_ms),
    ];
    for (name, value) in delays {
        client.ok(send(TOPIC, name).property(name, value));
    }
    client.ok(send(TOPIC, "next year").property("TIMER_DELAY_SEC", 365 * 86_400));
    broker.restart().receive(TOPIC, 4);

    let mut client = broker.restart();
    client.ok(send(TOPIC, "last").property("TIMER_DELAY_MS", 1));
    assert_eq!(client.receive(TOPIC, 5).body, "last");
    assert!(client.messages(TOPIC).iter().all(|message| message.store_ms >= due_ms));
}

#[test]
fn a_timer_can_be_recalled_until_it_is_due() {
    let (mut broker, mut client) = Broker::with_topic(&[]);
    let timer =
        |id: &str, delay_ms| send(TOPIC, id).property("UNIQ_KEY", id).property("TIMER_DELAY_MS", delay_ms);
    let (distant, near) = (client.ok(timer("distant", 3_600_000)), client.ok(timer("near", 1)));
    assert_eq!(client.receive(TOPIC, 0).body, "near");
    client.refused(recall(TOPIC, near.field("recallHandle")), ILLEGAL_OPERATION, "due already");
    client.refused(recall("other", distant.field("recallHandle")), ILLEGAL_OPERATION, TOPIC);
    client.ok(query_key(TOPIC, "distant", 1));
    client.ok(recall(TOPIC, distant.field("recallHandle")));

    let mut client = broker.restart();
    client.refused(query_key(TOPIC, "distant", 1), QUERY_NOT_FOUND, "");
    client.ok(recall(TOPIC, distant.field("recallHandle")));
}

#[test]
fn what_waits_for_a_deleted_topic_does_not_reach_its_successor() {
    let (mut broker, mut client) = Broker::with_topic(&[]);
    let timer = |body| send(TOPIC, body).property("TIMER_DELAY_MS", 500);
    let half = client.ok(send_half(TOPIC, "old")).position();
    client.ok(timer("old"));
    client.ok(delete_topic(TOPIC));
    client.ok(timer("new"));
    let mut client = broker.restart();
    client.ok(commit(half));
    client.receive(TOPIC, 0);
    assert_eq!(client.bodies(TOPIC), ["new"]);
}

#[test]
fn what_waits_for_a_queue_that_is_taken_away_goes_to_another() {
    let (_broker, mut client) = Broker::with_topic(&[]);
    let half = client.ok(send_half(TOPIC, "half").with("e", 3)).position();
    // Sent together, so that the topic shrinks well before the timer is due.
    client.begin(send(TOPIC, "timer").with("e", 3).property("TIMER_DELAY_MS", 2000));
    client.ok(create_topic(TOPIC, 1));
    client.ok(commit(half));
    let mut bodies = [0, 1].map(|offset| client.receive(TOPIC, offset).body);
    bodies.sort();
    assert_eq!(bodies, ["half", "timer"]);
}

#[test]
fn timers_and_transactions_outlive_the_retention_of_their_segments() {
    let every_hour = (0..24).map(|hour| format!("{hour:02}")).collect::<Vec<_>>().join(";");
    let settings =
        ["fileReservedTime=0", "mappedFileSizeCommitLog=65536", &format!("deleteWhen={every_hour}")];
    let (mut broker, mut client) = Broker::with_topic(&settings);
    client.ok(send(TOPIC, "timer").property("KEYS", "timer").property("TIMER_DELAY_SEC", 3600));
    let half = client.ok(send_half(TOPIC, "half")).position();
    for _ in 0..4 {
        client.ok(send("filler", [b'x'; 60_000]));
    }
    let first_segment = broker.store().join("commitlog/00000000000000000000");
    wait_until("the first segment to expire", || !first_segment.exists());

    let mut client = broker.restart();
    let moved = client.call(pull("filler", 0)).expect(PULL_OFFSET_MOVED, "");
    assert_eq!((moved.number("nextBeginOffset"), moved.number("maxOffset")), (moved.number("minOffset"), 4));
    assert_eq!(client.ok(query_key(TOPIC, "timer", 9)).bodies(), ["timer"]);
    client.ok(commit(half));
    assert_eq!(client.ok(max_offset(TOPIC)).number("offset"), 1);
}
