//! A disk that stalls or fails.

use std::time::Duration;

use apogee_remoting::code::response::*;

use crate::harness::request::*;
use crate::harness::*;

/// A broker that has just seen its disk be quick, and a connection that has sent a message.
fn warmed_up(settings: &[&str]) -> (InProcess, Connection) {
    let broker = InProcess::start(settings);
    let mut producer = broker.connect();
    producer.ok(send(TOPIC, "before"));
    for _ in 0..20 {
        producer.ok(send(TOPIC, "warm-up").with("e", 1));
    }
    // Lets every network thread go to sleep, so that only one watches the sockets.
    std::thread::sleep(Duration::from_millis(20));
    (broker, producer)
}

/// An impatient broker, the connection whose send is stuck in a sync, and another connection.
fn stalled_in_a_sync() -> (InProcess, Connection, Connection) {
    let broker = InProcess::start(&["syncFlushTimeout=100"]);
    let (mut first, mut client) = (broker.connect(), broker.connect());
    client.ok(create_topic(TOPIC, 1));
    broker.disk.suffer(Fault::StalledSyncs);
    first.begin(send(TOPIC, "first"));
    broker.disk.wait_for_victim();
    (broker, first, client)
}

#[test]
fn a_stall_fails_no_send_and_holds_up_no_consumer() {
    for (mode, stall) in [
        ("flushDiskType=SYNC_FLUSH", Fault::StalledSyncs),
        ("flushDiskType=SYNC_FLUSH", Fault::StalledWrites),
        ("flushDiskType=ASYNC_FLUSH", Fault::StalledWrites),
    ] {
        let (broker, mut producer) = warmed_up(&[mode]);
        broker.disk.suffer(stall);
        let first = producer.begin(send(TOPIC, "during"));
        broker.disk.wait_for_victim();

        let (mut second_producer, mut consumer) = (broker.connect(), broker.connect());
        let second = second_producer.begin_held(send(TOPIC, "during"));
        assert_eq!(consumer.bodies(TOPIC), ["before"], "{mode} {stall:?}");
        consumer.ok(commit_offset(TOPIC, 1));
        Connection::open(broker.namesrv_addr).ok(route(TOPIC));
        // The length of the stall, which is far more than Apache lets a send wait.
        std::thread::sleep(Duration::from_secs(1));
        broker.disk.heal();
        producer.finish(first).expect(SUCCESS, "");
        second_producer.finish(second).expect(SUCCESS, "");
        assert_eq!(consumer.bodies(TOPIC), ["before", "during", "during"]);
    }
}

#[test]
fn a_send_that_waits_too_long_is_told_so_and_stored_all_the_same() {
    let (broker, _first, mut client) = stalled_in_a_sync();
    let reply = client.call(send(TOPIC, "second")).expect(FLUSH_DISK_TIMEOUT, "syncFlushTimeout");
    let creating = client.call(send("new", "third")).expect(FLUSH_DISK_TIMEOUT, "syncFlushTimeout");
    assert!(client.messages(TOPIC).is_empty());
    broker.disk.heal();
    assert_eq!(client.receive(TOPIC, reply.number("queueOffset")).body, "second");
    assert_eq!(client.receive("new", creating.number("queueOffset")).body, "third");
}

#[test]
fn a_stalled_disk_stops_the_reading_from_producers() {
    let (broker, mut producer) = warmed_up(&[]);
    broker.disk.suffer(Fault::StalledWrites);
    producer.begin(send(TOPIC, "first"));
    broker.disk.wait_for_victim();
    let mut flood = broker.connect();
    flood.socket.set_write_timeout(Some(Duration::from_millis(500))).unwrap();
    assert!((0..128).any(|_| flood.try_begin(send(TOPIC, vec![b'x'; 1 << 20])).is_err()));
    assert_eq!(broker.connect().bodies(TOPIC), ["before"]);
}

#[test]
fn a_cold_backlog_holds_up_only_its_reader() {
    let (broker, mut producer) = warmed_up(&[]);
    for _ in 0..9 {
        producer.ok(send("filler", vec![b'x'; 4 << 20]));
    }
    broker.disk.suffer(Fault::StalledReads);
    let mut laggard = broker.connect();
    let cold: Vec<_> = (0..100).map(|_| laggard.begin(pull(TOPIC, 0))).collect();
    broker.disk.wait_for_victim();

    producer.ok(send(TOPIC, "fresh").property("KEYS", "fresh"));
    assert_eq!(laggard.ok(pull(TOPIC, 1)).bodies(), ["fresh"]);
    assert_eq!(producer.ok(query_key(TOPIC, "fresh", 1)).bodies(), ["fresh"]);
    broker.disk.heal();
    cold.into_iter().for_each(|pull| assert_eq!(laggard.finish(pull).bodies()[0], "before"));
}

#[test]
fn a_failed_sync_is_not_acknowledged_and_stops_the_broker() {
    let (mut broker, mut producer) = warmed_up(&[]);
    broker.disk.suffer(Fault::FailedSyncs);
    producer.refused(send(TOPIC, "doomed"), SERVICE_NOT_AVAILABLE, "the disk has died");
    assert!(broker.failure().to_string().contains("the disk has died"));
}

#[test]
fn a_send_that_timed_out_can_be_rolled_back_or_recalled() {
    let (broker, _first, mut client) = stalled_in_a_sync();
    let half = client.call(send_half(TOPIC, "half")).expect(FLUSH_DISK_TIMEOUT, "");
    let timer = send(TOPIC, "timer").property("UNIQ_KEY", "timer").property("TIMER_DELAY_SEC", 3600);
    let timer = client.call(timer).expect(FLUSH_DISK_TIMEOUT, "");
    let undoing = [roll_back(half.position()), recall(TOPIC, timer.field("recallHandle"))]
        .map(|undo| client.begin_held(undo));
    broker.disk.heal();
    undoing.into_iter().for_each(|undo| drop(client.finish(undo).expect(SUCCESS, "")));

    client.ok(commit(half.position()));
    assert_eq!(client.bodies(TOPIC), ["first"]);
    client.refused(query_key(TOPIC, "timer", 1), QUERY_NOT_FOUND, "");
}
