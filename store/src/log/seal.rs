//! The checksum and the marks of a record.
//!
//! On disk they take the place of the record's position field, which follows from where the record is. The
//! checksum covers the record with its position filled in, and is seeded with the marks and the store's id.
//! So it also proves that a position is a record boundary, and that the record belongs to this log.

use apogee_message::record::POSITION_FIELD;
use apogee_message::{Placement, Position};

/// What becomes of a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It takes the next offset of its queue.
    Queued,
    /// It waits, and is copied into its queue when due.
    Timer { due_ms: u64 },
    /// It waits for its producer's decision, which is first asked for at that time.
    Half { check_at_ms: u64 },
}

/// A stored message's [`Role`]. Those that wait keep their time in the queue offset field.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Queued = 0,
    Timer = 1,
    Half = 2,
}

/// What a record ends the wait of. Its origin field has the position. Being one record, a delivery can neither
/// be lost nor repeated by a crash.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Settles {
    #[default]
    Nothing,
    /// The timer with this ordinal among those of its index part.
    Timer(u32),
    Transaction,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Marks {
    pub(crate) kind: Kind,
    pub(crate) settles: Settles,
}

/// Marks a record that was written when all before it was synced. If it is whole, no earlier record can be torn.
/// It speaks of one disk, so whoever copies records to another must seal them again.
const FOLLOWS_SYNC: u32 = 1 << 31;

impl Marks {
    pub(crate) const ORDINAL_MASK: u32 = (1 << 24) - 1;

    fn to_bits(self) -> u32 {
        (self.kind as u32) << 28
            | match self.settles {
                Settles::Nothing => 0,
                Settles::Timer(ordinal) => 1 << 24 | ordinal,
                Settles::Transaction => 2 << 24,
            }
    }

    fn from_bits(bits: u32) -> Option<Self> {
        let kind = *[Kind::Queued, Kind::Timer, Kind::Half].get(bits as usize >> 28 & 0x7)?;
        let settles = [Settles::Nothing, Settles::Timer(bits & Self::ORDINAL_MASK), Settles::Transaction];
        Some(Self { kind, settles: *settles.get(bits as usize >> 24 & 0xF)? })
    }

    /// Notes the marks in a record that is yet to be sealed.
    pub(crate) fn write(self, record: &mut [u8]) {
        swap_field(record, self.to_bits().into());
    }
}

/// Adds the checksum to a record that has its marks.
#[inline]
pub(crate) fn seal(record: &mut [u8], position: Position, follows_sync: bool, store_id: u64) {
    let marks = swap_field(record, position.0) as u32 | if follows_sync { FOLLOWS_SYNC } else { 0 };
    let checksum = checksum(record, marks, store_id);
    swap_field(record, u64::from(checksum) << 32 | u64::from(marks));
}

/// Verifies a copy of a stored record and turns it into the wire form. `None` if it does not verify.
#[inline]
pub(crate) fn unseal(record: &mut [u8], position: Position, store_id: u64) -> Option<Marks> {
    let field = swap_field(record, position.0);
    let marks = field as u32;
    Marks::from_bits(marks).filter(|_| checksum(record, marks, store_id) == (field >> 32) as u32)
}

/// Whether a stored record, which is yet to be unsealed, says that all before it was synced.
pub(crate) fn follows_sync(record: &[u8]) -> bool {
    let marks = record[POSITION_FIELD].last_chunk().expect("the field has eight bytes");
    u32::from_be_bytes(*marks) & FOLLOWS_SYNC != 0
}

/// The kind of a message that was decoded as it is stored.
pub(crate) fn unverified_kind(stored: &Placement) -> Option<Kind> {
    Marks::from_bits(stored.position.0 as u32).map(|marks| marks.kind)
}

#[inline]
fn checksum(record: &[u8], marks: u32, store_id: u64) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(store_id as u32 ^ marks);
    hasher.update(record);
    hasher.finalize()
}

#[inline]
fn swap_field(record: &mut [u8], value: u64) -> u64 {
    let field = <&mut [u8; 8]>::try_from(&mut record[POSITION_FIELD]).expect("the field has eight bytes");
    u64::from_be_bytes(std::mem::replace(field, value.to_be_bytes()))
}
