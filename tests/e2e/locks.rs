//! Queue locks for orderly consumers.

use std::time::Duration;

use apogee_remoting::code::request::{NOTIFY_CONSUMER_IDS_CHANGED, UNLOCK_BATCH_MQ};
use serde_json::json;

use crate::harness::request::*;
use crate::harness::*;

fn gets_lock(client: &mut Connection, client_id: &str) -> bool {
    client.ok(lock(client_id, TOPIC)).json()["lockOKMQSet"] != json!([])
}

#[test]
fn a_lock_has_one_holder_until_that_one_gives_it_up() {
    let (_broker, mut client) = Broker::with_topic(&[]);
    assert!(gets_lock(&mut client, "a") && gets_lock(&mut client, "a"));
    client.ok(lock("b", TOPIC).code(UNLOCK_BATCH_MQ));
    assert!(!gets_lock(&mut client, "b"));
    client.ok(lock("a", TOPIC).code(UNLOCK_BATCH_MQ));
    assert!(gets_lock(&mut client, "b"));
    assert_eq!(client.ok(lock("b", "absent")).json(), json!({"lockOKMQSet": []}));
}

#[test]
fn a_restart_makes_no_second_holder() {
    for setting in ["flushDiskType=SYNC_FLUSH", "flushDiskType=ASYNC_FLUSH", "releaseLocksOnDisconnect=true"]
    {
        let (mut broker, mut client) = Broker::with_topic(&[setting]);
        client.ok(heartbeat("a", consumer(&[(TOPIC, "*")])));
        assert!(gets_lock(&mut client, "a"));
        let mut client = broker.restart();
        assert!(!gets_lock(&mut client, "b") && gets_lock(&mut client, "a"), "{setting}");
    }
}

#[test]
fn a_lock_that_is_renewed_after_its_group_was_deleted_still_outlasts_a_restart() {
    let (mut broker, mut client) = Broker::with_topic(&[]);
    assert!(gets_lock(&mut client, "a"));
    client.ok(delete_group(GROUP));
    assert!(gets_lock(&mut client, "a"));
    assert!(!gets_lock(&mut broker.restart(), "b"));
}

#[test]
fn release_at_disconnect_is_a_setting() {
    let (broker, mut holder) = Broker::with_topic(&["releaseLocksOnDisconnect=true"]);
    let mut rival = broker.connect();
    holder.ok(heartbeat("a", consumer(&[(TOPIC, "*")])));
    assert!(gets_lock(&mut holder, "a") && !gets_lock(&mut rival, "b"));
    drop(holder);
    wait_until("the takeover", || gets_lock(&mut rival, "b"));
}

#[test]
fn the_lock_of_a_holder_that_has_gone_passes_on_between_30_and_35_seconds() {
    let broker = InProcess::with_manual_clock();
    let (mut holder, mut rival) = (broker.connect(), broker.connect());
    // With nothing new to subscribe to, the heartbeats below bring one notice each.
    holder.ok(create_topic(TOPIC, 1));
    holder.ok(set_group(json!({"groupName": GROUP})));
    holder.ok(heartbeat("a", consumer(&[])));
    assert!(gets_lock(&mut holder, "a"));
    drop(holder);
    wait_until("the leave", || rival.call(members()).code() != 0);
    rival.ok(heartbeat("b", consumer(&[])));
    rival.notice(NOTIFY_CONSUMER_IDS_CHANGED);

    broker.advance(Duration::from_secs(31));
    assert!(!gets_lock(&mut rival, "b"));
    broker.advance(Duration::from_secs(3));
    rival.notice(NOTIFY_CONSUMER_IDS_CHANGED);
    assert!(gets_lock(&mut rival, "b"));
}
