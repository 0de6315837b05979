//! One connection's state, and the ways in which its requests are answered: at once, after the log, or later.

use std::sync::Arc;
use std::task::{Context, Poll};

use apogee_message::Position;
use apogee_remoting::{Frame, Peer, Refusal, ReplyTo, Service};
use apogee_store::{StoreError, Wait};
use futures_util::StreamExt;
use futures_util::future::{BoxFuture, try_join_all};
use futures_util::stream::FuturesUnordered;
use tokio_util::sync::CancellationToken;

use super::acknowledge::Acknowledgements;
use super::link::RemotingLink;
use crate::Broker;
use crate::clients::Link;
use crate::consume::Filter;
use crate::error::BrokerError;
use crate::topics::Settling;

/// Nothing more is read from a connection while its unfinished requests hold this much memory.
const UNFINISHED_BYTES_MAX: usize = 128 << 20;
/// What one of them is counted as, besides its frame. The limit thus allows some 100,000 held pulls.
const UNFINISHED_REQUEST_BYTES: usize = 1 << 10;
/// Replies that finish together are sent when this much has gathered.
const GATHER_BYTES: usize = 64 << 10;

/// Serves a request that may have to read from the disk, by writing a successful reply. If it appended to the log,
/// it gives the position that the reply must wait for.
pub(super) type DiskHandler =
    fn(&Broker, &Frame<'_>, Wait, &mut Vec<u8>) -> Result<Option<Position>, DiskRefusal>;

pub(super) enum DiskRefusal {
    /// Nothing was done. The handler must run again where it may wait.
    Cold,
    Refused(Refusal),
}

impl From<BrokerError> for DiskRefusal {
    fn from(error: BrokerError) -> Self {
        if error.is_cold() { Self::Cold } else { Self::Refused(error.into()) }
    }
}

impl From<StoreError> for DiskRefusal {
    fn from(error: StoreError) -> Self {
        BrokerError::from(error).into()
    }
}

impl From<apogee_remoting::FieldError> for DiskRefusal {
    fn from(error: apogee_remoting::FieldError) -> Self {
        Self::Refused(error.into())
    }
}

pub(crate) struct Session {
    pub(super) broker: Arc<Broker>,
    pub(super) peer: Peer,
    pub(super) link: Arc<dyn Link>,
    pub(super) acknowledgements: Acknowledgements,
    /// The requests that are still being served. Each gives its reply and the memory it was counted as.
    unfinished: FuturesUnordered<BoxFuture<'static, (Vec<u8>, usize)>>,
    unfinished_bytes: usize,
    /// Ends the held pulls.
    pub(super) closing: CancellationToken,
    /// Only a connection that has sent messages is slowed down when the disk is behind.
    pub(super) has_sent: bool,
    /// The filters that recent pulls carried, so that they are not parsed for each.
    pub(super) recent_filters: Vec<Arc<Filter>>,
    /// Buffers that every request reuses.
    pub(super) scratch: Vec<u8>,
    pub(super) offset_ids: Vec<u8>,
}

impl Session {
    pub(crate) fn new(broker: Arc<Broker>, peer: Peer) -> Self {
        Self {
            link: Arc::new(RemotingLink { peer: peer.clone(), config: broker.config.clone() }),
            acknowledgements: Acknowledgements::new(broker.config.sync_flush_timeout),
            broker,
            peer,
            unfinished: FuturesUnordered::new(),
            unfinished_bytes: 0,
            closing: CancellationToken::new(),
            has_sent: false,
            recent_filters: Vec::new(),
            scratch: Vec::new(),
            offset_ids: Vec::new(),
        }
    }

    /// Answers with the frame that `reply` gives, while other requests go on. It is dropped if the connection breaks.
    pub(super) fn later(
        &mut self,
        request: &Frame<'_>,
        reply: impl Future<Output = Result<Vec<u8>, Refusal>> + Send + 'static,
    ) -> Result<(), Refusal> {
        let (reply_to, bytes) = (request.reply_to(), UNFINISHED_REQUEST_BYTES + request.size());
        self.unfinished_bytes += bytes;
        self.unfinished.push(Box::pin(futures_util::FutureExt::map(reply, move |reply| {
            (reply.unwrap_or_else(|refusal| frame(|out| reply_to.refuse(out, &refusal))), bytes)
        })));
        Ok(())
    }

    /// Reports success once all of these changes have settled.
    pub(super) fn when_settled(
        &mut self,
        request: &Frame<'_>,
        changes: impl IntoIterator<Item = Settling>,
    ) -> Result<(), Refusal> {
        let (settled, reply_to) = (try_join_all(changes), request.reply_to());
        self.later(request, async move { Ok(settled.await.map(|_| bare_success(reply_to))?) })
    }

    /// Runs `handler` here if what it needs is in memory, and otherwise on the disk pool.
    pub(super) fn with_disk(
        &mut self,
        request: &Frame<'_>,
        out: &mut Vec<u8>,
        handler: DiskHandler,
    ) -> Result<(), Refusal> {
        self.scratch.clear();
        match handler(&self.broker, request, Wait::Never, &mut self.scratch) {
            Ok(None) => out.extend_from_slice(&self.scratch),
            Ok(Some(end)) => {
                self.has_sent = true;
                self.acknowledgements.after(end).extend_from_slice(&self.scratch);
            }
            Err(DiskRefusal::Refused(refusal)) => return Err(refusal),
            Err(DiskRefusal::Cold) => {
                let (broker, owned) = (self.broker.clone(), request.clone().into_owned());
                let (store, mut reply) = (broker.store.clone(), Vec::new());
                let work = self
                    .broker
                    .disk_pool
                    .run(move || (handler(&broker, &owned, Wait::IfNeeded, &mut reply), reply));
                return self.later(request, async move {
                    match work.await {
                        (Ok(end), reply) => {
                            store.commit_until(end.unwrap_or_default()).await.map_err(BrokerError::from)?;
                            Ok(reply)
                        }
                        (Err(DiskRefusal::Refused(refusal)), _) => Err(refusal),
                        (Err(DiskRefusal::Cold), _) => Err(BrokerError::from(StoreError::Cold).into()),
                    }
                });
            }
        }
        Ok(())
    }
}

/// The frame that `write` makes.
pub(super) fn frame(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::with_capacity(256);
    write(&mut out);
    out
}

pub(super) fn bare_success(reply_to: ReplyTo) -> Vec<u8> {
    frame(|out| reply_to.succeed(out, &(), &[]))
}

impl Service for Session {
    #[inline]
    fn serve(&mut self, request: &Frame<'_>, out: &mut Vec<u8>) -> Result<(), Refusal> {
        self.dispatch(request, out)
    }

    fn progress(&mut self, cx: &mut Context<'_>, out: &mut Vec<u8>) {
        self.acknowledgements.progress(&self.broker.store, cx, out);
        // No message is read for a consumer that does not take them. The connection calls again when it does.
        while !self.unfinished.is_empty()
            && self.peer.has_room()
            && let Poll::Ready(Some((reply, bytes))) = self.unfinished.poll_next_unpin(cx)
        {
            self.unfinished_bytes -= bytes;
            out.extend_from_slice(&reply);
            if out.len() >= GATHER_BYTES {
                self.peer.send(out);
                out.clear();
            }
        }
    }

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.unfinished_bytes >= UNFINISHED_BYTES_MAX {
            return Poll::Pending;
        }
        if self.has_sent { self.broker.store.poll_room(cx) } else { Poll::Ready(()) }
    }

    fn input_ended(&mut self) {
        self.broker.clients.disconnect(self.peer.id());
        self.closing.cancel();
    }

    fn owes_replies(&self) -> bool {
        !self.acknowledgements.is_empty() || !self.unfinished.is_empty()
    }

    fn release_spare_memory(&mut self) {
        (self.scratch, self.offset_ids) = (Vec::new(), Vec::new());
        self.acknowledgements.release_spare_memory();
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.broker.clients.disconnect(self.peer.id());
    }
}
