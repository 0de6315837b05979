//! One file of the log.

use std::path::PathBuf;
use std::sync::Arc;

use apogee_message::Position;

use crate::disk::{ReadFile, WriteFile};
use crate::error::{Result, StoreError};
use crate::folder::{Folder, Shelf};

pub(crate) struct Segment {
    pub(crate) start: Position,
    pub(crate) end: Position,
    pub(crate) path: PathBuf,
    pub(crate) file: Arc<dyn ReadFile>,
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
        Ok(Arc::new(Self { start, end: start + file.size(), path, file }))
    }

    pub(crate) fn damaged(&self, position: Position, cause: impl ToString) -> StoreError {
        StoreError::damaged(&self.path, position - self.start, cause)
    }
}

impl NewSegment {
    /// Claims all of the space now, so that a full disk shows here and not in the middle of an append.
    pub(crate) fn create(folder: &Folder, start: Position, bytes: u64) -> Result<Self> {
        let file =
            folder.replace_durably(&folder.path(Shelf::Log, start), |file| Ok(file.allocate(bytes)?))?;
        Ok(Self { segment: Segment::open(folder, start)?, file })
    }
}
