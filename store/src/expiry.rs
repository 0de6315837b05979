//! Removing the oldest segments. The broker decides when.

use std::sync::Arc;

use apogee_message::Position;

use crate::error::Result;
use crate::log::seal::Settles;
use crate::{Change, Role, Store, Wait};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SegmentInfo {
    pub start: Position,
    pub end: Position,
    /// The store time of its newest message, or 0 if it has none.
    pub newest_ms: u64,
}

impl Store {
    /// The segments that are full, oldest first.
    pub fn finished_segments(&self) -> Vec<SegmentInfo> {
        let view = self.state.lock().view.clone();
        let finished = &view.segments[..view.segments.len() - 1];
        let newest_ms = |start: Position, end: Position| {
            let parts = &view.parts[..view.parts.partition_point(|part| part.info().start < end)];
            parts
                .last()
                .map(|part| part.info())
                .filter(|info| info.start >= start)
                .map_or(0, |info| info.newest_ms)
        };
        finished
            .iter()
            .map(|segment| SegmentInfo {
                start: segment.start,
                end: segment.end,
                newest_ms: newest_ms(segment.start, segment.end),
            })
            .collect()
    }

    /// Removes the finished segments that end at or before `position`. Timers and transactions that still wait in
    /// them are first copied to the end of the log. Queues keep their offsets.
    pub fn expire(&self, position: Position, now_ms: u64) -> Result<()> {
        let Some(last) = self.finished_segments().into_iter().rfind(|segment| segment.end <= position) else {
            return Ok(());
        };
        let log_start = last.end;
        self.flush()?;
        let view = self.state.lock().view.clone();
        let expiring = &view.parts[..view.parts.partition_point(|part| part.info().start < log_start)];
        let mut min_offsets = foldhash::HashMap::default();
        for part in expiring {
            self.carry_timers(part, now_ms)?;
            min_offsets.extend(part.queue_ends()?);
        }
        self.carry_transactions(log_start, now_ms)?;
        // Carried messages must be readable before their originals go.
        self.flush()?;
        drop(view);

        let mut state = self.state.lock();
        for (key, min_offset) in min_offsets {
            if let Some(queue) = state.catalog.queue_mut(key) {
                queue.min_offset = queue.min_offset.max(min_offset);
            }
        }
        state.catalog.log_start = state.catalog.log_start.max(log_start);
        state.catalog.parts.retain(|info| info.start >= log_start);
        let view = Arc::make_mut(&mut state.view);
        view.parts.retain(|part| part.info().start >= log_start);
        view.segments.retain(|segment| segment.start >= log_start);
        drop(state);
        // The files go once neither of the two snapshots needs them.
        self.checkpoint_now(now_ms)?;
        self.checkpoint_now(now_ms)
    }

    fn carry_transactions(&self, before: Position, now_ms: u64) -> Result<()> {
        let old: Vec<_> = {
            let log = self.lock();
            let keyed_before = log.transactions().range(..before);
            keyed_before
                .filter(|(_, open)| open.location.position < before)
                .map(|(key, open)| (*key, *open))
                .collect()
        };
        let (reader, mut buffer) = (self.reader(Wait::IfNeeded), Vec::new());
        for (transaction, open) in old {
            let message = reader.record(open.location, &mut buffer)?.message;
            let mut log = self.lock();
            if log.topic_of_record(message.topic, open.location.position).is_none() {
                log.change(Change::RollBack { transaction }, now_ms)?;
            } else if log.transactions().contains_key(&transaction) {
                let role = Role::Half { check_at_ms: open.check_at_ms };
                log.append_settling(&message, role, Settles::Transaction, transaction, now_ms)?;
            }
            let is_behind = !crate::waiters::has_room(&log.state);
            drop(log);
            if is_behind {
                self.flush()?;
                self.file_parts()?;
            }
        }
        Ok(())
    }
}
