//! The bytes of the commit log.
//!
//! A segment is a run of records, each starting with its size and a magic number: messages, control records,
//! and at the end one blank that covers the rest of the file.

pub(crate) mod control;
pub(crate) mod scan;
pub(crate) mod seal;
pub(crate) mod segment;

use apogee_message::record;

pub(crate) const MESSAGE_MAGIC: u32 = record::MAGIC;
pub(crate) const CONTROL_MAGIC: u32 = 0xA906_EE01;
pub(crate) const BLANK_MAGIC: u32 = 0xCBD4_3194;

/// A size and a magic number. A blank is no more than that, and every segment keeps room for one.
pub(crate) const PREFIX_BYTES: usize = 8;
/// Far above any real record, so that a damaged size field cannot cause a large allocation.
pub(crate) const RECORD_BYTES_MAX: usize = 32 << 20;

/// The size and the magic number at the front of `bytes`.
pub(crate) fn prefix(bytes: &[u8]) -> (usize, u32) {
    let prefix = u64::from_be_bytes(*bytes.first_chunk().expect("a whole prefix"));
    ((prefix >> 32) as usize, prefix as u32)
}

pub(crate) fn write_prefix(size: u64, magic: u32, out: &mut Vec<u8>) {
    out.extend_from_slice(&(size << 32 | u64::from(magic)).to_be_bytes());
}

/// Whether a record of this size could be real, with `room` bytes left to hold it.
pub(crate) fn is_plausible_size(size: usize, room: u64) -> bool {
    (record::POSITION_FIELD.end..=RECORD_BYTES_MAX).contains(&size) && size as u64 <= room
}
