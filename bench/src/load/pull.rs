//! Consuming as the Java push consumer does: subscribe in a heartbeat, then keep one pull going per queue.

use anyhow::{Context, Result, ensure};
use apogee_message::{Message, Record};
use apogee_remoting::code::{request, response};
use apogee_remoting::headers::{Pull, PullReply, pull_flag};
use apogee_remoting::{Frame, Head};
use serde_json::{Value, json};

use super::checker::Checker;
use super::link::{Link, Writer, expect_success};
use super::series::{COLOR, COLORS};
use super::{Broker, Series, Span, Topics};
use crate::clock;

const PULLS_IN_FLIGHT: usize = 16;
const MESSAGES_PER_PULL: u32 = 32;
const BYTES_PER_PULL: i32 = 256 << 10;
const HOLD_MS: i64 = 15_000;
/// What the filters let through: one message in four.
const WANTED_COLOR: &str = COLORS[0];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Filter {
    All,
    Tag,
    Sql,
}

impl Filter {
    fn wants(self, index: u64) -> bool {
        self == Self::All || Series::color_of(index) == WANTED_COLOR
    }

    fn expression_type(self) -> &'static str {
        if self == Self::Sql { "SQL92" } else { "TAG" }
    }

    fn subscription(self, topic: &str, version: i64) -> Value {
        let (expression, tags) = match self {
            Self::All => ("*".into(), vec![]),
            Self::Tag => (WANTED_COLOR.into(), vec![WANTED_COLOR]),
            Self::Sql => (format!("{COLOR} = '{WANTED_COLOR}'"), vec![]),
        };
        json!({
            "topic": topic,
            "subString": expression,
            "expressionType": self.expression_type(),
            "tagsSet": tags,
            "codeSet": tags.iter().map(|tag| java_hash(tag)).collect::<Vec<_>>(),
            "subVersion": version,
            "classFilterMode": false,
        })
    }
}

/// Apache's broker filters by these hashes and never computes them from a heartbeat's tags.
fn java_hash(text: &str) -> i32 {
    text.encode_utf16().fold(0, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()))
}

/// The only member of a group, with its place in every queue.
pub(super) struct Member<'a> {
    topics: &'a Topics,
    filter: Filter,
    group: String,
    subscription_version: i64,
    offsets: Vec<u64>,
}

impl<'a> Member<'a> {
    pub(super) fn join(
        link: &mut Link,
        topics: &'a Topics,
        filter: Filter,
        offsets: Vec<u64>,
    ) -> Result<Self> {
        let group = format!("{}-{filter:?}", topics.names()[0]);
        let version = clock::now_ms() as i64;
        let subscriptions = topics.names().iter().map(|topic| filter.subscription(topic, version));
        let heartbeat = json!({
            "clientID": format!("mqbench@{}", std::process::id()),
            "producerDataSet": [],
            "consumerDataSet": [{
                "groupName": group,
                "consumeType": "CONSUME_PASSIVELY",
                "messageModel": "CLUSTERING",
                "consumeFromWhere": "CONSUME_FROM_FIRST_OFFSET",
                "subscriptionDataSet": subscriptions.collect::<Vec<_>>(),
                "unitMode": false,
            }],
        });
        link.call(request::HEART_BEAT, &(), heartbeat.to_string().as_bytes())?;
        Ok(Self { topics, filter, group, subscription_version: version, offsets })
    }

    /// Pulls from a queue and commits the offset that was reached in it. The opaque is the queue's number.
    pub(super) fn pull(&self, number: usize, may_hold: bool, writer: &mut Writer) -> Result<()> {
        let (queue, offset) = (self.topics.queue(number), self.offsets[number] as i64);
        let header = Pull {
            group: &self.group,
            topic: queue.topic,
            queue_id: queue.queue_id,
            queue_offset: offset,
            messages_max: MESSAGES_PER_PULL,
            sys_flag: pull_flag::COMMIT | if may_hold { pull_flag::MAY_HOLD } else { 0 },
            commit_offset: offset,
            hold_ms: HOLD_MS,
            expression: None,
            subscription_version: Some(self.subscription_version),
            expression_type: Some(self.filter.expression_type()),
            bytes_max: Some(BYTES_PER_PULL),
        };
        writer
            .request(|out| Head::request(request::PULL_MESSAGE, number as i32).encode(out, "", &header, &[]))
    }

    /// Shows `on_message` each message of a reply with the bytes of its record. Gives the queue's number.
    pub(super) fn take(
        &mut self,
        reply: &Frame<'_>,
        mut on_message: impl FnMut(&Message<'_>, &[u8]) -> Result<()>,
    ) -> Result<usize> {
        if !matches!(reply.head.code, response::PULL_NOT_FOUND | response::PULL_RETRY_IMMEDIATELY) {
            expect_success(reply, "a pull")?;
        }
        let number = reply.head.opaque as usize;
        let offset = self.offsets.get_mut(number).context("a reply answers no pull")?;
        let next_offset = reply.header::<PullReply>()?.next_offset;
        let mut records = &*reply.body;
        while !records.is_empty() {
            let bytes = records;
            let Record { message, placement } = Record::decode_next(&mut records)?;
            ensure!((*offset..next_offset).contains(&placement.queue_offset), "a message is out of order");
            *offset = placement.queue_offset + 1;
            on_message(&message, bytes)?;
        }
        *offset = next_offset;
        Ok(number)
    }
}

/// Reads what a run left in its queues, as often as asked.
pub(crate) struct Reader<'a> {
    link: Link,
    member: Member<'a>,
    series: &'a Series,
    span: &'a Span,
    count: u64,
    wanted_count: usize,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(broker: &Broker, series: &'a Series, span: &'a Span, filter: Filter) -> Result<Self> {
        let mut link = broker.connect()?;
        let member = Member::join(&mut link, &series.topics, filter, Vec::new())?;
        let count = span.offsets.iter().map(|offsets| offsets.end - offsets.start).sum();
        let wanted_count = (0..count).filter(|&index| filter.wants(index)).count();
        Ok(Self { link, member, series, span, count, wanted_count })
    }

    /// Reads everything and compares it with what was sent.
    pub(crate) fn check(&mut self) -> Result<()> {
        let (mut checker, filter) = (Checker::new(self.series, self.count), self.member.filter);
        self.read(|message, record| {
            let index = checker.check(message, record)?;
            ensure!(filter.wants(index), "message {index} should have been filtered out");
            Ok(())
        })
    }

    /// Reads everything and checks only its layout, order and count. Gives how many messages the broker scanned.
    pub(crate) fn drain(&mut self) -> Result<u64> {
        self.read(|_, _| Ok(()))?;
        Ok(self.count)
    }

    fn read(&mut self, mut on_message: impl FnMut(&Message<'_>, &[u8]) -> Result<()>) -> Result<()> {
        let (member, offsets) = (&mut self.member, &self.span.offsets);
        member.offsets = offsets.iter().map(|offsets| offsets.start).collect();
        let mut waiting = (0..offsets.len()).filter(|&number| !offsets[number].is_empty());
        let (mut in_flight, mut received) = (0, 0);
        for number in waiting.by_ref().take(PULLS_IN_FLIGHT) {
            member.pull(number, false, &mut self.link.writer)?;
            in_flight += 1;
        }
        while in_flight > 0 {
            self.link.receive(|reply, writer| {
                ensure!(
                    reply.head.code != response::PULL_NOT_FOUND,
                    "a queue ends before its maximum offset"
                );
                let number = member.take(reply, |message, record| {
                    received += 1;
                    on_message(message, record)
                })?;
                let has_more = member.offsets[number] < offsets[number].end;
                match if has_more { Some(number) } else { waiting.next() } {
                    Some(number) => member.pull(number, false, writer)?,
                    None => in_flight -= 1,
                }
                Ok(())
            })?;
        }
        ensure!(received == self.wanted_count, "{received} of {} messages came back", self.wanted_count);
        Ok(())
    }
}
