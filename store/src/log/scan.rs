//! Reading a segment from front to back.

use apogee_message::{Position, Record};

use super::control::Control;
use super::seal::{self, Marks};
use super::segment::Segment;
use super::{BLANK_MAGIC, CONTROL_MAGIC, MESSAGE_MAGIC, PREFIX_BYTES, is_plausible_size, prefix};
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
    /// The blank that ends the segment.
    Blank,
    /// The end of the log, a torn write or damage. Only the caller can tell which.
    NoRecord,
}

pub(crate) struct Scanner<'a> {
    segment: &'a Segment,
    store_id: u64,
    position: Position,
    buffer: Vec<u8>,
    /// Where `position` is in `buffer`.
    at: usize,
}

impl<'a> Scanner<'a> {
    pub(crate) fn new(segment: &'a Segment, position: Position, store_id: u64) -> Self {
        Self { segment, store_id, position, buffer: Vec::new(), at: 0 }
    }

    /// Where the next record starts.
    pub(crate) fn position(&self) -> Position {
        self.position
    }

    /// Reads the next record. After `Blank` or `NoRecord` the scan is over.
    pub(crate) fn next(&mut self) -> Result<Scanned<'_>> {
        let position = self.position;
        let room = self.segment.end.0.saturating_sub(position.0);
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
        let Some(marks) = seal::unseal(bytes, position, self.store_id) else { return Ok(Scanned::NoRecord) };
        self.at += size;
        self.position = position + size as u64;

        // The checksum held, so what cannot be read from here on is no torn write.
        if magic == MESSAGE_MAGIC {
            let record = Record::decode(bytes).map_err(|error| self.segment.damaged(position, error))?;
            return Ok(Scanned::Message { record, marks, size });
        }
        let (control, time_ms) = Control::decode(bytes)
            .ok_or_else(|| self.segment.damaged(position, "this release does not know the record there"))?;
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
