//! The state of the store, in numbers.

use apogee_message::Position;
use apogee_store::disk::Space;
use apogee_store::{Status, Store};

use crate::error::Result;

pub(crate) struct StoreFigures {
    pub(crate) log_start: Position,
    pub(crate) log_end: Position,
    pub(crate) oldest_ms: Option<u64>,
    pub(crate) unsynced_bytes: u64,
    pub(crate) space: Space,
    pub(crate) pending_timers: u64,
    pub(crate) open_transactions: usize,
    /// Why sends are refused, if they are.
    pub(crate) refusal: Option<String>,
}

impl StoreFigures {
    pub(crate) fn of(store: &Store) -> Result<Self> {
        let (space, Status { log_start, oldest_ms, refusal, .. }) = (store.disk_space()?, store.status());
        let log = store.lock();
        Ok(Self {
            log_start,
            log_end: log.end(),
            oldest_ms,
            unsynced_bytes: log.end() - store.synced(),
            space,
            pending_timers: log.pending_timer_count(),
            open_transactions: log.transactions().len(),
            refusal,
        })
    }

    pub(crate) fn used_ratio(&self) -> f64 {
        1.0 - self.space.free_bytes as f64 / self.space.total_bytes.max(1) as f64
    }
}
