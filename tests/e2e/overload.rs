//! Clients that are stuck, or too many.

use std::io::Write;
use std::process::Command;

use apogee_remoting::code::response::SUCCESS;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::harness::request::*;
use crate::harness::*;

#[test]
fn a_consumer_that_reads_nothing_gets_little_memory() {
    let (broker, mut client) = Broker::with_topic(&[]);
    let megabyte = || send(TOPIC, vec![b'x'; 1 << 20]).property("KEYS", "k");
    client.ok(megabyte());
    let mut stuck = [(); 3].map(|()| broker.connect());
    for (stuck, request) in
        stuck.iter_mut().zip([pull(TOPIC, 1).held(), pull(TOPIC, 0), query_key(TOPIC, "k", 1)])
    {
        stuck.socket.write_all(&request.encode(-1).repeat(400)).unwrap();
    }
    stuck[0].catch_up();
    client.ok(megabyte());
    // The disk pool takes its work in turn, so these follow whatever the stuck clients were allowed to ask of it.
    for _ in 0..20 {
        client.ok(query_key(TOPIC, "k", 1));
    }
    broker.program.assert_memory_below(128);
    for stuck in &mut stuck {
        (0..20).for_each(|_| assert_eq!(stuck.finish(-1).code(), 0));
    }
}

#[test]
fn an_announced_frame_gets_memory_only_as_it_arrives() {
    let (broker, mut client) = Broker::with_topic(&[]);
    let mut announcers: Vec<_> = (0..50).map(|_| broker.connect()).collect();
    for announcer in &mut announcers {
        let mut bytes = max_offset(TOPIC).encode(-1);
        bytes.extend(((16_u32 << 20) - 4).to_be_bytes());
        announcer.socket.write_all(&bytes).unwrap();
        announcer.finish(-1);
    }
    client.ok(send(TOPIC, "healthy"));
    broker.program.assert_memory_below(64);
}

#[test]
fn thousands_of_waiting_consumers_are_all_served() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).ok();
    let affordable =
        getrlimit(Resource::Nofile).current.map_or(u64::MAX, |limit| limit.saturating_sub(1100).max(100));
    let count = from_env("APOGEE_CONNECTIONS", 2000).min(affordable);

    let (broker, mut producer) = Broker::with_topic(&[]);
    let wait = |mut consumer: Connection| (consumer.begin(pull(TOPIC, 0).held()), consumer);
    let mut consumers: Vec<_> = (0..count).map(|_| wait(broker.connect())).collect();
    consumers.iter_mut().for_each(|(_, consumer)| consumer.catch_up());
    broker.program.assert_memory_below(32 + count / 50);
    producer.ok(send(TOPIC, "for all"));
    for (held, mut consumer) in consumers {
        assert_eq!(consumer.finish(held).bodies(), ["for all"]);
    }
}

fn with_few_descriptors(broker: Command) -> Command {
    let mut shell = Command::new("sh");
    shell
        .args(["-c", "ulimit -n 128 && exec \"$@\"", "sh"])
        .arg(broker.get_program())
        .args(broker.get_args());
    shell.envs(broker.get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell
}

#[test]
fn connections_cannot_take_the_descriptors_that_the_store_needs() {
    let mut broker = Broker::start_through(&["mappedFileSizeCommitLog=65536"], with_few_descriptors);
    let mut client = broker.connect();
    client.ok(create_topic(TOPIC, 1));
    let mut crowd: Vec<_> = (0..150).map(|_| broker.connect()).collect();
    broker.program.wait_for_line(&["WARN", "connections"]);
    for _ in 0..20 {
        client.ok(send(TOPIC, [b'x'; 60_000]));
    }
    wait_until("a snapshot", || broker.store().join("snapshot").read_dir().unwrap().next().is_some());
    assert!(crowd.last_mut().unwrap().is_cut_off());
    broker.program.wait_for_line(&["WARN", "ulimit -n"]);

    drop(crowd);
    wait_until("room for a new client", || broker.connect().try_call(max_offset(TOPIC)).is_ok());
    broker.program.stop();
    assert!(!broker.program.output().contains("ERROR"));
    assert_eq!(broker.restart().messages(TOPIC).len(), 20);
}

#[test]
fn small_requests_that_copy_large_messages_are_not_all_staged_at_once() {
    let (broker, mut client) = Broker::with_topic(&["flushDiskType=ASYNC_FLUSH"]);
    let position = client.ok(send(TOPIC, vec![b'x'; 4 << 20])).position();
    let requests: Vec<_> = (1000..1020).flat_map(|opaque| send_back(position).encode(opaque)).collect();
    client.socket.write_all(&requests).unwrap();
    client.finish(1019).expect(SUCCESS, "");
    broker.program.assert_memory_below(64);
}
