//! The state of the store, in numbers.

use apogee_message::Position;
use apogee_store::Store;
use apogee_store::disk::{Disk, OsDisk, Space};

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
        let space = OsDisk.space("/".as_ref()).map_err(apogee_store::StoreError::from)?;
        let log = store.lock();
        Ok(Self {
            log_start: Position(0),
            log_end: log.end(),
            oldest_ms: None,
            unsynced_bytes: log.end() - store.synced(),
            space,
            pending_timers: log.pending_timer_count(),
            open_transactions: log.transactions().len(),
            refusal: None,
        })
    }

    pub(crate) fn used_ratio(&self) -> f64 {
        1.0 - self.space.free_bytes as f64 / self.space.total_bytes.max(1) as f64
    }
}
