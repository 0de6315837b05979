//! Going on without records that are damaged.
//!
//! A replay that has passed over a range that was set aside cannot know what the range held. It learns that from
//! the records that follow, and keeps every one of those in its place. It decides the same way each time.

use std::ops::Range;
use std::sync::atomic::Ordering;

use apogee_message::{Position, Record, record};

use crate::error::{Result, StoreError};
use crate::log::search::{Remains, remains};
use crate::log::segment::Segment;
use crate::state::{State, timer_ordinal};
use crate::{Kind, Location, Moment, QueueKey, Reader, Store};

#[derive(Default)]
pub(crate) struct Salvage {
    has_passed_any: bool,
    /// How many more offsets the ranges so far can account for.
    offset_allowance: u64,
    remains: Vec<Remains>,
}

/// A bound on how many queue offsets are passed over on account of `range`. It leaves room for wrong guesses.
pub(crate) fn offset_allowance(range: &Range<Position>) -> u64 {
    2 * (range.end - range.start).div_ceil(record::FIXED_BYTES as u64)
}

impl Salvage {
    pub(crate) fn pass_over(
        &mut self,
        state: &mut State,
        segment: &Segment,
        range: Range<Position>,
    ) -> Result<()> {
        state.end = range.end;
        self.has_passed_any = true;
        self.offset_allowance += offset_allowance(&range);
        self.remains.extend(remains(segment, range)?);
        Ok(())
    }

    /// Makes up for what `record` shows to be missing before it.
    pub(crate) fn make_way(&mut self, state: &mut State, record: &Record<'_>, kind: Kind) {
        let Record { message, placement } = record;
        if !self.has_passed_any {
            return;
        }
        let is_of_known_topic = state.catalog.topic(message.topic).is_some_and(|topic| {
            kind != Kind::Queued || placement.queue_offset >= topic.queue(message.queue_id).next_offset
        });
        if !is_of_known_topic {
            let at = Moment { position: Position(placement.position.0 - 1), time_ms: placement.store_ms };
            state.catalog.adopt_topic(message.topic, at);
        }
        let topic = state.catalog.topic_mut(message.topic).expect("known or adopted");
        topic.widen_if_adopted(message.queue_id + 1);
        let key = topic.key(message.queue_id);
        match kind {
            Kind::Queued => self.skip_offsets(state, key, placement.queue_offset),
            Kind::Timer => {
                // Ordinals start again only after a checkpoint.
                if timer_ordinal(placement) < state.open_part.timer_count() {
                    state.close_part();
                }
                state.open_part.skip_timers(timer_ordinal(placement));
            }
            Kind::Half => {}
        }
    }

    /// Keeps the offsets of lost messages at the ends of queues from being given out again, as far as they are known.
    pub(crate) fn finish(mut self, state: &mut State) {
        if !self.has_passed_any {
            return;
        }
        for lost in std::mem::take(&mut self.remains).into_iter().filter(|lost| lost.kind == Kind::Queued) {
            if let Some(topic) = state.catalog.topic_of_record(&lost.topic, lost.position)
                && lost.queue_id < topic.config.queue_count()
                && topic.queue(lost.queue_id).next_offset == lost.queue_offset
            {
                let key = topic.key(lost.queue_id);
                self.skip_offsets(state, key, lost.queue_offset + 1);
            }
        }
        let groups = state.catalog.groups();
        let mut read: Vec<_> = groups.flat_map(|(_, group)| group.offsets.clone()).collect();
        read.sort_unstable();
        read.into_iter().for_each(|(key, offset)| self.skip_offsets(state, key, offset));
    }

    fn skip_offsets(&mut self, state: &mut State, key: QueueKey, offset: u64) {
        let Some(queue) = state.catalog.queue_mut(key) else { return };
        let count = offset.saturating_sub(queue.next_offset);
        if (1..=self.offset_allowance).contains(&count) {
            self.offset_allowance -= count;
            (queue.next_offset, queue.max_offset) = (offset, offset);
            state.open_part.skip_offsets(key, offset);
        }
    }
}

impl Store {
    /// Appends a timer or a half message to `out`. One that is damaged can never be delivered, and must not hold up
    /// others or expiry: it is copied for the operator and reported, and the caller is told false, to end its wait.
    pub(crate) fn read_or_give_up(
        &self,
        reader: &Reader,
        location: Location,
        out: &mut Vec<u8>,
        now_ms: u64,
    ) -> Result<bool> {
        let Location { position, size } = location;
        match (reader.read(location, out), reader.view.segment(position)) {
            (Ok(_), _) => return Ok(true),
            (Err(StoreError::SetAside), _) => self.note_given_up(1, &format!("{position} was set aside")),
            (Err(damage @ StoreError::Damaged { .. }), Some(segment)) => {
                let range = position..segment.end.min(position + size.into());
                let path = segment.save_copy(&self.folder, range, now_ms)?;
                self.note_given_up(1, &format!("{damage}; its bytes are saved in {}", path.display()));
            }
            (Err(error), _) => return Err(error),
        }
        Ok(false)
    }

    pub(crate) fn note_given_up(&self, count: u64, cause: &str) {
        self.given_up_count.fetch_add(count, Ordering::Relaxed);
        tracing::error!("giving up {count} of the delayed or transactional messages: {cause}");
    }
}
