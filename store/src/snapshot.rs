//! Snapshots bound the replay at start-up. Once segments expire they are the only record of older changes.

use apogee_message::Position;

use crate::Catalog;
use crate::error::{Result, StoreError};
use crate::folder::{self, Folder, Shelf};

/// The stretch of log that a snapshot stands on: it needs the files from `log_start` on, and replays from `position`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Coverage {
    pub(crate) log_start: Position,
    pub(crate) position: Position,
}

/// The catalog at a checkpoint, ready to be saved.
pub(crate) struct Snapshot {
    pub(crate) coverage: Coverage,
    encoded: Vec<u8>,
}

impl Snapshot {
    pub(crate) fn of(catalog: &Catalog, position: Position) -> Self {
        let coverage = Coverage { log_start: catalog.log_start, position };
        Self { coverage, encoded: folder::encode(&(position, catalog)) }
    }

    pub(crate) fn save(&self, folder: &Folder) -> Result<()> {
        folder.save(&folder.path(Shelf::Snapshot, self.coverage.position), &self.encoded)
    }
}

pub(crate) fn load(folder: &Folder, position: Position) -> Result<Catalog> {
    let path = folder.path(Shelf::Snapshot, position);
    let (found, mut catalog): (Position, Catalog) = folder.load(&path)?;
    if found != position || !catalog.is_possible_at(position) {
        return Err(StoreError::damaged(path, 0, "it holds no snapshot of that position"));
    }
    catalog.restore();
    Ok(catalog)
}

/// Loads the newest whole snapshot up to `limit`. With none, the catalog is empty, provided that the log has its
/// first segment.
pub(crate) fn load_newest(folder: &Folder, limit: Position) -> Result<(Catalog, Position)> {
    let mut first_damage = None;
    for position in folder.list(Shelf::Snapshot)?.into_iter().rev().filter(|&position| position <= limit) {
        match load(folder, position) {
            Err(damage @ StoreError::Damaged { .. }) => {
                tracing::warn!("{damage}; replaying the log from before it");
                first_damage.get_or_insert(damage);
            }
            loaded => return Ok((loaded?, position)),
        }
    }
    match first_damage {
        Some(damage) if folder.list(Shelf::Log)?.first() != Some(&Position(0)) => Err(damage),
        _ => Ok((Catalog::default(), Position(0))),
    }
}
