//! Looking through a part of a segment that cannot be read record by record.

use std::ops::Range;

use apogee_message::{Position, Record};

use super::seal::{self, Kind};
use super::segment::Segment;
use super::{BLANK_MAGIC, CONTROL_MAGIC, MESSAGE_MAGIC, PREFIX_BYTES, RECORD_BYTES_MAX, ZEROS};
use super::{is_plausible_size, prefix};
use crate::error::Result;

/// So many zeros in a row are the unused end of a segment. It is twice the default limit of a message's body.
const UNUSED_BYTES: u64 = 8 << 20;
/// A body can be full of what looks like records. A search gives up once it has verified this much in vain.
const SEARCH_BYTES_MAX: usize = 1 << 30;

/// Cuts `range` into pieces that are no longer than [`ZEROS`].
pub(crate) fn windows(range: Range<Position>) -> impl Iterator<Item = Range<Position>> {
    let starts = (range.start.0..range.end.0).step_by(ZEROS.len()).map(Position);
    starts.map(move |start| start..range.end.min(start + ZEROS.len() as u64))
}

/// The end of the last byte from `from` on that is not zero, or else `from`.
pub(crate) fn written_end(segment: &Segment, from: Position) -> Result<Position> {
    let mut end = from;
    for window in windows(from..segment.end) {
        if window.start - end >= UNUSED_BYTES {
            break;
        }
        let bytes = segment.read(window.clone())?;
        if !ZEROS.starts_with(&bytes) {
            end = window.start + bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last as u64 + 1);
        }
    }
    Ok(end)
}

/// The first position in `range` at which a whole record or the segment's blank starts.
pub(crate) fn find_record(
    segment: &Segment,
    range: Range<Position>,
    store_id: u64,
) -> Result<Option<Position>> {
    let mut searched_bytes = 0;
    for window in windows(range) {
        let bytes = segment.read(window.start..segment.end.min(window.end + (PREFIX_BYTES as u64 - 1)))?;
        if ZEROS.starts_with(&bytes[..bytes.len().min(ZEROS.len())]) && bytes.ends_with(&[0; PREFIX_BYTES]) {
            continue;
        }
        for (at, (size, magic)) in bytes.windows(PREFIX_BYTES).map(prefix).enumerate() {
            let position = window.start + at as u64;
            let (room, after_prefix) = (segment.end - position, position + PREFIX_BYTES as u64);
            let is_found = match magic {
                BLANK_MAGIC if size as u64 == room => {
                    searched_bytes += UNUSED_BYTES as usize;
                    written_end(segment, after_prefix)? == after_prefix
                }
                MESSAGE_MAGIC | CONTROL_MAGIC if is_plausible_size(size, room) => {
                    searched_bytes += size;
                    seal::unseal(&mut segment.read(position..position + size as u64)?, position, store_id)
                        .is_some()
                }
                _ => false,
            };
            if is_found || searched_bytes > SEARCH_BYTES_MAX {
                return Ok(is_found.then_some(position));
            }
        }
    }
    Ok(None)
}

/// What a damaged message says of itself. Any of it may be wrong.
pub(crate) struct Remains {
    pub(crate) position: Position,
    pub(crate) kind: Kind,
    pub(crate) topic: String,
    pub(crate) queue_id: u32,
    pub(crate) queue_offset: u64,
}

/// The messages at the front of a damaged range that still have the shape of one.
pub(crate) fn remains(segment: &Segment, range: Range<Position>) -> Result<Vec<Remains>> {
    let bytes = segment.read(range.start..range.end.min(range.start + RECORD_BYTES_MAX as u64))?;
    let (mut rest, mut found) = (&bytes[..], Vec::new());
    loop {
        let position = range.start + (bytes.len() - rest.len()) as u64;
        let Ok(Record { message, placement }) = Record::decode_next(&mut rest) else { return Ok(found) };
        found.extend(seal::unverified_kind(&placement).map(|kind| Remains {
            position,
            kind,
            topic: message.topic.to_owned(),
            queue_id: message.queue_id,
            queue_offset: placement.queue_offset,
        }));
    }
}
