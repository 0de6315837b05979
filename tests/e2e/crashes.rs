//! `kill -9` under load. `APOGEE_CRASH_ROUNDS` sets the number of crashes.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};

use apogee_remoting::code::response::{NO_PERMISSION, SUCCESS};
use serde_json::json;

use crate::harness::request::*;
use crate::harness::*;

const PRODUCERS: usize = 3;
/// Small, so that crashes meet rolls and snapshots.
const SEGMENT_BYTES: u64 = 64 << 10;

/// Something that the broker has acknowledged. Every body is unique.
enum Promise {
    Stored {
        offset: u64,
        body: String,
    },
    Timer {
        body: String,
    },
    Committed {
        body: String,
    },
    /// The commit may or may not have got through, so it is made again.
    Prepared {
        position: u64,
        body: String,
    },
    RolledBack {
        position: u64,
    },
    Topic(String),
    Group(String),
}

/// Makes one request of a random kind, or two for a transaction.
fn act(client: &mut Connection, name: String, promises: &mut Vec<Promise>) -> io::Result<()> {
    let mut call = |request| client.try_call(request).map(|reply| reply.expect(SUCCESS, ""));
    let padded = |request: Request| request.property("pad", "p".repeat(fastrand::usize(1..6000)));
    match fastrand::u8(..20) {
        0..8 => {
            let offset = call(padded(send(TOPIC, &*name)))?.number("queueOffset");
            promises.push(Promise::Stored { offset, body: name });
        }
        8..11 => {
            let bodies = [0, 1, 2].map(|item| format!("{name}-{item}"));
            let first =
                call(send_batch(TOPIC, &bodies.each_ref().map(|body| (&**body, ""))))?.number("queueOffset");
            promises.extend((first..).zip(bodies).map(|(offset, body)| Promise::Stored { offset, body }));
        }
        11..14 => {
            call(padded(send(TOPIC, &*name)).property("TIMER_DELAY_MS", fastrand::u32(1..100)))?;
            promises.push(Promise::Timer { body: name });
        }
        14..17 => {
            let position = call(padded(send_half(TOPIC, &name)))?.position();
            promises.push(Promise::Prepared { position, body: name.clone() });
            call(commit(position))?;
            promises.push(Promise::Committed { body: name });
        }
        17 => {
            let position = call(send_half(TOPIC, "rolled back"))?.position();
            call(roll_back(position))?;
            promises.push(Promise::RolledBack { position });
        }
        18 => {
            call(create_topic(&name, 1))?;
            promises.push(Promise::Topic(name));
        }
        _ => {
            call(set_group(json!({"groupName": name, "consumeEnable": false})))?;
            promises.push(Promise::Group(name));
        }
    }
    Ok(())
}

fn load_until_killed(broker: &mut Broker, round: u64) -> Vec<Promise> {
    let (actions, enough) = (&AtomicUsize::new(0), fastrand::usize(20..400));
    std::thread::scope(|scope| {
        let producers: [_; PRODUCERS] = std::array::from_fn(|_| {
            let (mut client, mut promises) = (broker.connect(), Vec::new());
            scope.spawn(move || {
                let name = || format!("n{round}-{}", actions.fetch_add(1, Ordering::Relaxed));
                while act(&mut client, name(), &mut promises).is_ok() {}
                promises
            })
        });
        wait_until("enough load", || actions.load(Ordering::Relaxed) >= enough);
        broker.program.kill();
        producers.into_iter().flat_map(|producer| producer.join().unwrap()).collect()
    })
}

/// Checks what can only be checked right after the crash, and settles what was left open.
fn check_catalog(client: &mut Connection, promises: &[Promise]) {
    let delivered: HashSet<_> = client.bodies(TOPIC).into_iter().collect();
    for promise in promises {
        match promise {
            Promise::Committed { body } => assert!(delivered.contains(body), "{body} is lost"),
            Promise::Prepared { position, .. } | Promise::RolledBack { position } => {
                drop(client.ok(commit(*position)))
            }
            Promise::Topic(topic) => drop(client.ok(max_offset(topic))),
            Promise::Group(group) => {
                client.refused(pull(TOPIC, 0).with("consumerGroup", group), NO_PERMISSION, "switched off")
            }
            Promise::Stored { .. } | Promise::Timer { .. } => {}
        }
    }
}

fn check_messages(client: &mut Connection, promises: &[Promise], round: u64) {
    // Timers fire in order, so all the others have when this one has.
    let last = format!("last of {round}");
    client.ok(send(TOPIC, &*last).property("TIMER_DELAY_MS", 101));
    let offsets = wait_for("the timers", || {
        let mut offsets = HashMap::new();
        for (expected, Delivery { body, offset, .. }) in (0..).zip(client.messages(TOPIC)) {
            assert_eq!(offset, expected);
            assert!(body != "rolled back" && !offsets.contains_key(&body), "{body} is delivered wrongly");
            offsets.insert(body, offset);
        }
        offsets.contains_key(&last).then_some(offsets)
    });
    for promise in promises {
        match promise {
            Promise::Stored { offset, body } => assert_eq!(offsets.get(body), Some(offset), "{body}"),
            Promise::Timer { body } | Promise::Prepared { body, .. } => {
                assert!(offsets.contains_key(body), "{body} is lost");
            }
            _ => {}
        }
    }
}

/// Commits an offset, and waits until the log has it. That shows as a gap between two messages in a row.
fn save_offset(client: &mut Connection, offset: u64) {
    client.ok(commit_offset(TOPIC, offset));
    // Each probe moves an offset too, so there are further gaps if the first cannot be told.
    let mut probe = || {
        let sent = client.ok(send("probe", "x"));
        client.ok(commit_offset("probe", sent.number("queueOffset")));
        sent.position()..sent.position() + client.ok(view(sent.position())).0.body.len() as u64
    };
    probe();
    let mut last = probe();
    wait_until("the offset to be logged", || {
        let (earlier, later) = (std::mem::replace(&mut last, probe()), &last);
        later.start > earlier.end && later.start / SEGMENT_BYTES == earlier.start / SEGMENT_BYTES
    });
}

fn crash_repeatedly(mode: &str) {
    let segments = format!("mappedFileSizeCommitLog={SEGMENT_BYTES}");
    let (mut broker, mut client) = Broker::with_topic(&[
        mode,
        &segments,
        "flushConsumerOffsetInterval=20",
        "transactionTimeOut=3600000",
    ]);
    let mut promises = Vec::new();
    for round in 1..=from_env("APOGEE_CRASH_ROUNDS", 4) {
        let earlier = promises.len();
        promises.extend(load_until_killed(&mut broker, round));
        client = broker.restart();
        if round > 1 {
            assert_eq!(client.ok(stored_offset(TOPIC)).number("offset"), round - 1);
        }
        check_catalog(&mut client, &promises[earlier..]);
        check_messages(&mut client, &promises, round);
        save_offset(&mut client, round);
    }
    check_catalog(&mut client, &promises);
    println!("{} acknowledgements held", promises.len());
}

#[test]
fn what_was_acknowledged_is_there_once_with_synchronous_flushing() {
    crash_repeatedly("flushDiskType=SYNC_FLUSH");
}

#[test]
fn what_was_acknowledged_is_there_once_with_asynchronous_flushing() {
    crash_repeatedly("flushDiskType=ASYNC_FLUSH");
}
