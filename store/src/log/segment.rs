//! One file of the log.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use apogee_message::Position;

use super::ZEROS;
use super::search::windows;
use crate::disk::{Access, ReadFile, WriteFile};
use crate::error::{Result, StoreError};
use crate::folder::{Folder, Shelf};
use crate::reserve::Claim;

/// Positions within a segment, and the size of its blank, are kept in 32 bits.
pub(crate) const SEGMENT_BYTES_MAX: u64 = u32::MAX as u64;
/// The size to which segments shrink on a full disk.
pub(crate) const SMALL_SEGMENT_BYTES: u64 = 256 << 10;
/// A volume holds at least this many segments, so that expiry can free a part of it.
const SEGMENTS_PER_VOLUME: u64 = 16;

#[derive(Clone)]
pub(crate) struct Segment {
    pub(crate) start: Position,
    pub(crate) end: Position,
    pub(crate) path: PathBuf,
    pub(crate) file: Arc<dyn ReadFile>,
    /// The damaged ranges that the operator has set aside, rising.
    pub(crate) set_aside: Vec<Range<Position>>,
}

/// A segment that can be appended to.
#[derive(Clone)]
pub(crate) struct NewSegment {
    pub(crate) segment: Arc<Segment>,
    pub(crate) file: Arc<dyn WriteFile>,
}

impl Segment {
    pub(crate) fn open(folder: &Folder, start: Position) -> Result<Arc<Self>> {
        let path = folder.path(Shelf::Log, start);
        let file = folder.disk.open_for_reading(&path).map_err(|error| match error.kind() {
            std::io::ErrorKind::NotFound => {
                StoreError::MissingSegment { folder: folder.shelf(Shelf::Log).to_owned(), position: start }
            }
            _ => error.into(),
        })?;
        if file.size() > SEGMENT_BYTES_MAX {
            return Err(StoreError::damaged(path, SEGMENT_BYTES_MAX, "no segment is that long"));
        }
        Ok(Self::of(folder, start, file))
    }

    pub(crate) fn of(folder: &Folder, start: Position, file: Arc<dyn ReadFile>) -> Arc<Self> {
        let end = start + file.size();
        let inside = folder.set_aside.iter().filter(|range| start <= range.start && range.end <= end);
        Arc::new(Self {
            start,
            end,
            path: folder.path(Shelf::Log, start),
            file,
            set_aside: inside.cloned().collect(),
        })
    }

    pub(crate) fn set_aside_at(&self, position: Position) -> Option<&Range<Position>> {
        let range = self.set_aside.get(self.set_aside.partition_point(|range| range.end <= position))?;
        range.contains(&position).then_some(range)
    }

    /// The bytes of `range`, unverified.
    pub(crate) fn read(&self, range: Range<Position>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.file.read(
            range.start - self.start,
            (range.end - range.start) as usize,
            Access::Blocking,
            &mut bytes,
        )?;
        Ok(bytes)
    }

    /// Copies `range` to the front of `file`, leaving out long runs of zeros.
    pub(crate) fn copy(&self, range: Range<Position>, file: &dyn WriteFile) -> Result<()> {
        for window in windows(range.clone()) {
            let bytes = self.read(window.clone())?;
            if !ZEROS.starts_with(&bytes) {
                file.write_at(window.start - range.start, &bytes)?;
            }
        }
        Ok(())
    }

    /// Copies `range` to a file for the operator, and gives its path.
    pub(crate) fn save_copy(&self, folder: &Folder, range: Range<Position>, now_ms: u64) -> Result<PathBuf> {
        let path = folder.cut_path(range.start, now_ms);
        folder.replace_durably(&path, Claim::ReserveToo, |file| self.copy(range.clone(), file))?;
        Ok(path)
    }

    pub(crate) fn damaged(&self, position: Position, cause: impl ToString) -> StoreError {
        StoreError::damaged(&self.path, position - self.start, cause)
    }
}

impl NewSegment {
    /// Claims all of the space now, so that a full disk shows here and not in the middle of an append.
    /// The segment has `wanted_bytes` if the disk can spare them, and `needed_bytes` in any case.
    pub(crate) fn create(
        folder: &Folder,
        start: Position,
        needed_bytes: u64,
        wanted_bytes: u64,
        claim: Claim,
    ) -> Result<Self> {
        let file = folder.replace_durably(&folder.path(Shelf::Log, start), claim, |file| {
            let space = folder.log_reserve().space()?;
            let affordable = (space.total_bytes / SEGMENTS_PER_VOLUME).min(space.free_bytes / 2);
            let bytes = wanted_bytes.min(affordable.clamp(SMALL_SEGMENT_BYTES, SEGMENT_BYTES_MAX));
            Ok(file.allocate(bytes.max(needed_bytes))?)
        })?;
        Ok(Self { segment: Segment::open(folder, start)?, file })
    }
}
