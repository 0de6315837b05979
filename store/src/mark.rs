//! The file that says how far the log was synced, so that recovery can tell damage from a torn tail.

use std::sync::Arc;

use apogee_message::Position;

use crate::disk::WriteFile;
use crate::error::{Result, StoreError};
use crate::folder::{self, Folder};
use crate::log::POSITION_MAX;
use crate::reserve::Claim;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Mark {
    /// A lower bound.
    pub(crate) synced: Position,
    /// Where a truncation has ended the log. Records may lie past it until the next recovery.
    pub(crate) end: Position,
}

impl Mark {
    pub(crate) fn synced_to(synced: Position) -> Self {
        Self { synced, end: POSITION_MAX }
    }

    pub(crate) fn load(folder: &Folder) -> Result<Self> {
        let saved = folder.load_if_present::<[[u8; 8]; 2]>(&folder.synced_mark_path())?;
        let Some(fields) = saved else { return Ok(Self::synced_to(Position(0))) };
        let [synced, end] = fields.map(|field| Position(u64::from_be_bytes(field)).min(POSITION_MAX));
        Ok(Self { synced, end })
    }

    /// The mark, raised to what a snapshot at `snapshot` and the ranges that were set aside prove.
    pub(crate) fn load_with_proofs(folder: &Folder, snapshot: Position) -> Result<Self> {
        let mark = match Self::load(folder) {
            Err(damage @ StoreError::Damaged { .. }) => {
                tracing::warn!("{damage}; the log is taken as synced up to its snapshot");
                Self::synced_to(Position(0))
            }
            loaded => loaded?,
        };
        let set_aside_end = folder.set_aside.last().map_or(Position(0), |range| range.end);
        Ok(Self { synced: mark.synced.max(snapshot).max(set_aside_end).min(mark.end), ..mark })
    }

    pub(crate) fn save(self, folder: &Folder) -> Result<Arc<dyn WriteFile>> {
        folder.replace_durably(&folder.synced_mark_path(), Claim::ReserveToo, |file| self.write(file))
    }

    /// The mark has a fixed size, so that it can be overwritten in place within one sector.
    pub(crate) fn write(self, file: &dyn WriteFile) -> Result<()> {
        Ok(file.write_at(0, &folder::encode(&[self.synced, self.end].map(|field| field.0.to_be_bytes())))?)
    }
}
