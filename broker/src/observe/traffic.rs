//! What has gone through the broker since it started.
//!
//! A connection keeps a [`Tally`] of its own and hands it in once per read, so a message costs no shared lock.

use std::sync::Arc;
use std::time::Duration;

use apogee_store::{QueueKey, TopicId};
use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::series::{Histogram, Series};
use crate::clients::ConnectionId;

pub(crate) const SIZE_BOUNDS_BYTES: [u64; 6] = [1 << 10, 4 << 10, 512 << 10, 1 << 20, 2 << 20, 4 << 20];
pub(crate) const LATENCY_BOUNDS_MICROS: [u64; 9] =
    [1000, 3000, 5000, 7000, 10_000, 100_000, 1_000_000, 2_000_000, 3_000_000];
pub(crate) const DECISION_BOUNDS_MS: [u64; 6] = [5, 60, 600, 3600, 43_200, 86_400];
pub(crate) const DELAY_BOUNDS_SECONDS: [u64; 5] = [60, 600, 3600, 43_200, 86_400];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MessageType {
    Normal,
    Fifo,
    Delay,
    Transaction,
}

/// One accepted send.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Sent {
    pub(crate) topic: TopicId,
    pub(crate) message_type: MessageType,
    pub(crate) messages: u32,
    pub(crate) bytes: u32,
    pub(crate) delay_seconds: u32,
}

/// A kind of request and what became of it, in the protocol's codes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Exchange {
    pub(crate) request_code: i32,
    pub(crate) response_code: i32,
    pub(crate) is_one_way: bool,
    pub(crate) was_held: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Tally {
    sends: Vec<Sent>,
    exchanges: Vec<(Exchange, u32, Duration)>,
}

impl Tally {
    #[inline]
    pub(crate) fn sent(&mut self, sent: Sent) {
        self.sends.push(sent);
    }

    #[inline]
    pub(crate) fn answered(&mut self, exchange: Exchange, count: u32, latency: Duration) {
        match self.exchanges.last_mut() {
            Some(last) if (last.0, last.2) == (exchange, latency) => last.1 += count,
            _ => self.exchanges.push((exchange, count, latency)),
        }
    }
}

/// A flow of messages in one direction.
#[derive(Debug, Clone, Default)]
pub(crate) struct Flow {
    pub(crate) messages: Series,
    pub(crate) bytes: Series,
    /// The sends or pulls that carried them, since the start.
    pub(crate) requests: u64,
}

impl Flow {
    #[inline]
    fn add(&mut self, requests: u64, messages: u64, bytes: u64, uptime_ms: u64) {
        self.requests += requests;
        self.messages.add(messages, uptime_ms);
        self.bytes.add(bytes, uptime_ms);
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct TopicTraffic {
    pub(crate) flow: Flow,
    /// Most topics have one type.
    pub(crate) sizes: Vec<(MessageType, Histogram<6>)>,
    pub(crate) delays: Option<Box<Histogram<5>>>,
    pub(crate) decisions: Option<Box<Decisions>>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Decisions {
    pub(crate) commits: u64,
    pub(crate) rollbacks: u64,
    pub(crate) latencies: Histogram<6>,
}

/// The last pull of a queue by a group.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Reading {
    pub(crate) connection: ConnectionId,
    pub(crate) next_offset: u64,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct GroupTraffic {
    pub(crate) topics: HashMap<TopicId, Flow>,
    pub(crate) readings: HashMap<QueueKey, Reading>,
    /// By the topic that the messages first had.
    pub(crate) dead_letters: HashMap<TopicId, u64>,
}

#[derive(Debug, Default)]
pub(crate) struct Counts {
    pub(crate) topics: HashMap<TopicId, TopicTraffic>,
    pub(crate) groups: HashMap<Arc<str>, GroupTraffic>,
    pub(crate) exchanges: HashMap<Exchange, Histogram<9>>,
    pub(crate) refusals: HashMap<&'static str, u64>,
    pub(crate) sent: Flow,
    pub(crate) delivered: Flow,
    pub(crate) pulls_found: Series,
    pub(crate) pulls_missed: Series,
    /// Decisions on transactions that went against an earlier one.
    pub(crate) contradictions: u64,
    /// The messages sent and delivered until the start of yesterday, and until that of today.
    pub(crate) mornings: [(u64, u64); 2],
}

impl Counts {
    fn group(&mut self, name: &str) -> &mut GroupTraffic {
        if !self.groups.contains_key(name) {
            self.groups.insert(name.into(), GroupTraffic::default());
        }
        self.groups.get_mut(name).expect("it was there or was just made")
    }
}

/// Its lock is the last to be taken.
pub(crate) struct Traffic {
    started: Instant,
    counts: Mutex<Counts>,
}

impl Traffic {
    pub(crate) fn new() -> Self {
        Self { started: Instant::now(), counts: Mutex::default() }
    }

    pub(crate) fn uptime_ms(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }

    pub(crate) fn counts(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock()
    }

    /// Empties a connection's tally into the totals.
    pub(crate) fn hand_in(&self, tally: &mut Tally, now: Option<Instant>) {
        if tally.sends.is_empty() && tally.exchanges.is_empty() {
            return;
        }
        let (counts, uptime_ms) =
            (&mut *self.counts.lock(), (now.unwrap_or_else(Instant::now) - self.started).as_millis() as u64);
        for run in tally.sends.chunk_by(|a, b| (a.topic, a.message_type) == (b.topic, b.message_type)) {
            let (topic, message_type) = (counts.topics.entry(run[0].topic).or_default(), run[0].message_type);
            let at = topic.sizes.iter().position(|(known, _)| *known == message_type).unwrap_or_else(|| {
                topic.sizes.reserve_exact(1);
                topic.sizes.push((message_type, Histogram::default()));
                topic.sizes.len() - 1
            });
            let (mut messages, mut bytes) = (0, 0);
            for sent in run {
                topic.sizes[at].1.add(&SIZE_BOUNDS_BYTES, sent.messages.into(), sent.bytes.into());
                if message_type == MessageType::Delay {
                    topic.delays.get_or_insert_default().add(
                        &DELAY_BOUNDS_SECONDS,
                        1,
                        sent.delay_seconds.into(),
                    );
                }
                (messages, bytes) = (messages + u64::from(sent.messages), bytes + u64::from(sent.bytes));
            }
            topic.flow.add(run.len() as u64, messages, bytes, uptime_ms);
            counts.sent.add(run.len() as u64, messages, bytes, uptime_ms);
        }
        for &(exchange, count, latency) in &tally.exchanges {
            let (count, micros) = (u64::from(count), latency.as_micros() as u64);
            counts.exchanges.entry(exchange).or_default().add(&LATENCY_BOUNDS_MICROS, count, count * micros);
        }
        tally.sends.clear();
        tally.exchanges.clear();
    }

    pub(crate) fn pulled(&self, group: &str, key: QueueKey, reading: Reading, messages: u32, bytes: usize) {
        let (uptime_ms, counts) = (self.uptime_ms(), &mut *self.counts.lock());
        let group = counts.group(group);
        group.readings.insert(key, reading);
        if messages == 0 {
            return counts.pulls_missed.add(1, uptime_ms);
        }
        group.topics.entry(key.topic).or_default().add(1, messages.into(), bytes as u64, uptime_ms);
        counts.delivered.add(1, messages.into(), bytes as u64, uptime_ms);
        counts.pulls_found.add(1, uptime_ms);
    }

    pub(crate) fn dead_lettered(&self, group: &str, topic: TopicId) {
        *self.counts.lock().group(group).dead_letters.entry(topic).or_default() += 1;
    }

    pub(crate) fn decided(&self, topic: TopicId, is_commit: bool, latency_ms: u64) {
        let mut counts = self.counts.lock();
        let decisions = counts.topics.entry(topic).or_default().decisions.get_or_insert_default();
        *if is_commit { &mut decisions.commits } else { &mut decisions.rollbacks } += 1;
        decisions.latencies.add(&DECISION_BOUNDS_MS, 1, latency_ms);
    }

    pub(crate) fn refused(&self, cause: &'static str) {
        *self.counts.lock().refusals.entry(cause).or_default() += 1;
    }

    pub(crate) fn begin_day(&self) {
        let counts = &mut *self.counts.lock();
        counts.mornings = [counts.mornings[1], (counts.sent.messages.total, counts.delivered.messages.total)];
    }

    pub(crate) fn forget_topic(&self, id: TopicId) {
        let counts = &mut *self.counts.lock();
        counts.topics.remove(&id);
        for group in counts.groups.values_mut() {
            group.topics.remove(&id);
            group.dead_letters.remove(&id);
            group.readings.retain(|key, _| key.topic != id);
        }
    }

    pub(crate) fn forget_group(&self, name: &str) {
        self.counts.lock().groups.remove(name);
    }
}
