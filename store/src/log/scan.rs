//! Reading a segment from front to back.

use std::ops::Range;

use apogee_message::{Position, Record};

use super::control::Control;
use super::seal::{self, Marks};
use super::search::{find_record, written_end};
use super::segment::Segment;
use super::{
    BLANK_MAGIC, CONTROL_MAGIC, MESSAGE_MAGIC, PREFIX_BYTES, decode_message, is_plausible_size, prefix,
};
use crate::disk::Access;
use crate::error::Result;

const READ_BYTES: usize = 256 << 10;

pub(crate) enum Scanned<'a> {
    Message {
        record: Record<'a>,
        marks: Marks,
        size: usize,
    },
    Control {
        control: Control,
        time_ms: u64,
        size: usize,
    },
    SetAside(Range<Position>),
    /// The blank that ends the segment.
    Blank,
    /// The end of the log, a torn write or damage. Only the caller can tell which.
    NoRecord,
}

pub(crate) struct Scanner<'a> {
    segment: &'a Segment,
    store_id: u64,
    position: Position,
    synced: Position,
    buffer: Vec<u8>,
    /// Where `position` is in `buffer`.
    at: usize,
}

impl<'a> Scanner<'a> {
    pub(crate) fn new(segment: &'a Segment, position: Position, store_id: u64) -> Self {
        Self { segment, store_id, position, synced: Position(0), buffer: Vec::new(), at: 0 }
    }

    /// Where the next record starts.
    pub(crate) fn position(&self) -> Position {
        self.position
    }

    /// How far the records so far prove the log to have been synced.
    pub(crate) fn synced(&self) -> Position {
        self.synced
    }

    /// Reads the next record. After `Blank` or `NoRecord` the scan is over.
    pub(crate) fn next(&mut self) -> Result<Scanned<'_>> {
        let position = self.position;
        if let Some(range) = self.segment.set_aside_at(position) {
            (self.position, self.at) = (range.end, self.buffer.len());
            return Ok(Scanned::SetAside(position..range.end));
        }
        let room = self.segment.end.0.saturating_sub(position.0);
        if room == 0 && self.segment.set_aside.last().is_some_and(|range| range.end == position) {
            return Ok(Scanned::Blank);
        }
        if room < PREFIX_BYTES as u64 {
            return Ok(Scanned::NoRecord);
        }
        self.buffer_at_least(PREFIX_BYTES)?;
        let (size, magic) = prefix(&self.buffer[self.at..]);
        if magic == BLANK_MAGIC && size as u64 == room {
            return Ok(Scanned::Blank);
        }
        if ![MESSAGE_MAGIC, CONTROL_MAGIC].contains(&magic) || !is_plausible_size(size, room) {
            return Ok(Scanned::NoRecord);
        }
        self.buffer_at_least(size)?;
        let bytes = &mut self.buffer[self.at..][..size];
        let follows_sync = seal::follows_sync(bytes);
        let Some(marks) = seal::unseal(bytes, position, self.store_id) else { return Ok(Scanned::NoRecord) };
        if follows_sync {
            self.synced = position;
        }
        self.at += size;
        self.position = position + size as u64;

        // The checksum held, so what cannot be read from here on is no torn write.
        let unknown = || self.segment.damaged(position, "this release does not know the record there");
        if magic == MESSAGE_MAGIC {
            let record = decode_message(bytes).ok_or_else(unknown)?;
            return Ok(Scanned::Message { record, marks, size });
        }
        let (control, time_ms) = Control::decode(bytes).ok_or_else(unknown)?;
        Ok(Scanned::Control { control, time_ms, size })
    }

    fn buffer_at_least(&mut self, bytes: usize) -> Result<()> {
        if self.buffer.len() - self.at < bytes {
            self.buffer.drain(..std::mem::take(&mut self.at));
            let from = self.position + self.buffer.len() as u64;
            let len = (bytes.max(READ_BYTES) as u64).min(self.segment.end - from) as usize;
            self.segment.file.read(from - self.segment.start, len, Access::Blocking, &mut self.buffer)?;
        }
        Ok(())
    }
}

/// What a scan finds that goes on past whatever it cannot read.
#[derive(Default)]
pub(crate) struct Survey {
    pub(crate) record_count: u64,
    /// The ranges with no whole record. The unused end of an unfinished segment is one.
    pub(crate) gaps: Vec<Range<Position>>,
    /// See [`Scanner::synced`].
    pub(crate) synced: Position,
    /// Whether the segment has its blank.
    pub(crate) is_finished: bool,
}

/// Scans the segment from `from` on. Before `written`, no run of zeros is taken for its unused end.
pub(crate) fn survey(segment: &Segment, from: Position, written: Position, store_id: u64) -> Result<Survey> {
    let (mut found, mut scanner) = (Survey::default(), Scanner::new(segment, from, store_id));
    let mut search_end = written.min(segment.end);
    loop {
        let position = scanner.position();
        match scanner.next()? {
            Scanned::Message { .. } | Scanned::Control { .. } => {
                found.record_count += 1;
                found.synced = found.synced.max(scanner.synced());
            }
            Scanned::SetAside(_) => {}
            Scanned::Blank => return Ok(Survey { is_finished: true, ..found }),
            Scanned::NoRecord => {
                search_end = written_end(segment, search_end.max(position))?;
                let set_aside =
                    segment.set_aside.iter().map(|range| range.start).find(|&start| start > position);
                let range = position + 1..set_aside.unwrap_or(search_end);
                let next = find_record(segment, range, store_id)?.or(set_aside);
                found.gaps.push(position..next.unwrap_or(segment.end));
                let Some(next) = next else { return Ok(found) };
                scanner = Scanner::new(segment, next, store_id);
            }
        }
    }
}
