//! Replies that wait for the log.
//!
//! They are encoded as their requests are served. All that one read delivered is then committed together, and
//! its replies leave together once the log is visible that far.

use std::collections::VecDeque;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use apogee_message::Position;
use apogee_remoting::code::response::{FLUSH_DISK_TIMEOUT, SERVICE_NOT_AVAILABLE, SUCCESS};
use apogee_remoting::{Decoder, Head};
use apogee_store::Store;
use tokio::time::{Instant, Sleep};

use super::session::exchange;
use crate::observe::{Exchange, Tally};

/// The replies to the requests of one read.
struct Group {
    end: Position,
    reply_bytes: usize,
    request_count: usize,
    arrived: Instant,
}

pub(super) struct Acknowledgements {
    timeout: Duration,
    replies: Vec<u8>,
    /// The groups that are committed, oldest first, and how much of `replies` is theirs.
    groups: VecDeque<Group>,
    grouped_bytes: usize,
    /// The requests that wait, and how many of them are in those groups.
    requests: VecDeque<Exchange>,
    grouped_count: usize,
    /// The ends of the first and the last of what has been staged since the last commit.
    uncommitted: Option<Range<Position>>,
    timer: Pin<Box<Sleep>>,
}

impl Acknowledgements {
    pub(super) fn new(timeout: Duration) -> Self {
        let timer = Box::pin(tokio::time::sleep(timeout));
        Self {
            timeout,
            replies: Vec::new(),
            groups: VecDeque::new(),
            grouped_bytes: 0,
            requests: VecDeque::new(),
            grouped_count: 0,
            uncommitted: None,
            timer,
        }
    }

    /// Gives the buffer for a reply that may leave once the log is visible up to `end`.
    #[inline]
    pub(super) fn after(&mut self, end: Position, request: &Head) -> &mut Vec<u8> {
        self.requests.push_back(exchange(request, SUCCESS));
        let staged = self.uncommitted.get_or_insert(end..end);
        staged.end = staged.end.max(end);
        &mut self.replies
    }

    pub(super) fn has_uncommitted(&self) -> bool {
        self.uncommitted.is_some()
    }

    /// About how much the log has grown since this connection last committed.
    #[inline]
    pub(super) fn uncommitted_bytes(&self) -> u64 {
        self.uncommitted.as_ref().map_or(0, |staged| staged.end - staged.start)
    }

    /// How many requests wait.
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.requests.len()
    }

    /// Commits what is new, and moves the replies whose wait is over to `out`.
    pub(super) fn progress(
        &mut self,
        store: &Store,
        arrived: Option<Instant>,
        tally: &mut Tally,
        cx: &mut Context<'_>,
        out: &mut Vec<u8>,
    ) {
        if let Some(Range { end, .. }) = self.uncommitted.take() {
            if end > store.visible() {
                store.commit();
            }
            let reply_bytes = self.replies.len() - self.grouped_bytes;
            let (request_count, arrived) =
                (self.requests.len() - self.grouped_count, arrived.unwrap_or_else(Instant::now));
            self.groups.push_back(Group { end, reply_bytes, request_count, arrived });
            (self.grouped_bytes, self.grouped_count) = (self.replies.len(), self.requests.len());
        }
        let mut released = 0;
        while let Some(&Group { end, reply_bytes, request_count, arrived }) = self.groups.front() {
            let failure = match store.poll_visible(end, cx) {
                Poll::Ready(Ok(())) => None,
                Poll::Ready(Err(error)) => Some((SERVICE_NOT_AVAILABLE, error.to_string())),
                Poll::Pending if self.has_passed(arrived + self.timeout, cx) => {
                    Some((FLUSH_DISK_TIMEOUT, report_lateness(self.timeout).to_owned()))
                }
                Poll::Pending => break,
            };
            let (response_code, latency) =
                (failure.as_ref().map_or(SUCCESS, |(code, _)| *code), arrived.elapsed());
            for request in self.requests.drain(..request_count) {
                tally.answered(Exchange { response_code, ..request }, 1, latency);
            }
            self.grouped_count -= request_count;
            let replies = &mut self.replies[released..][..reply_bytes];
            match failure {
                None => out.extend_from_slice(replies),
                Some((code, remark)) => recode(replies, code, &remark, out),
            }
            released += reply_bytes;
            self.groups.pop_front();
        }
        self.replies.drain(..released);
        self.grouped_bytes -= released;
    }

    /// The timer is set again only after it has fired, so a group that is on time costs no timer of its own.
    fn has_passed(&mut self, deadline: Instant, cx: &mut Context<'_>) -> bool {
        while self.timer.as_mut().poll(cx).is_ready() {
            if self.timer.deadline() >= deadline {
                return true;
            }
            self.timer.as_mut().reset(deadline);
        }
        false
    }

    pub(super) fn release_spare_memory(&mut self) {
        self.replies.shrink_to_fit();
        self.groups.shrink_to_fit();
        self.requests.shrink_to_fit();
    }
}

/// Logs that a producer has waited in vain, and gives the remark for it.
#[cold]
pub(super) fn report_lateness(timeout: Duration) -> &'static str {
    tracing::warn!("the disk has kept a producer waiting for {timeout:?}");
    "the message is not on disk yet: syncFlushTimeout has passed"
}

/// Copies replies to `out` with another code.
#[cold]
pub(super) fn recode(mut replies: &mut [u8], code: i32, remark: &str, out: &mut Vec<u8>) {
    let mut decoder = Decoder::default();
    while let Some((reply, size)) = decoder.decode(replies).expect("we encoded them") {
        Head { code, ..reply.head }.encode(out, remark, &reply, &reply.body);
        replies = &mut replies[size..];
    }
}
