//! Disk space that the store holds back, in a file, for the work that must go on when the disk is full.
//!
//! Freeing space takes space: control records, an index file, two snapshots and the messages that are carried
//! forward. The file is given up a piece at a time, so that a program that is filling the disk cannot take it all.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::disk::{Disk, Space};
use crate::error::Result;

const BYTES_MIN: u64 = 16 << 20;
const BYTES_MAX: u64 = 128 << 20;
const PIECE_COUNT: u64 = 32;

/// What space a write may take.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Claim {
    FreeSpace,
    ReserveToo,
}

pub(crate) struct Reserve {
    disk: Arc<dyn Disk>,
    pub(crate) folder: PathBuf,
    path: PathBuf,
    whole_bytes: u64,
    held_bytes: Mutex<u64>,
}

impl Reserve {
    pub(crate) fn open(disk: Arc<dyn Disk>, folder: &Path, segment_bytes: u64) -> Result<Self> {
        let path = folder.join("reserve");
        let whole_bytes = segment_bytes.clamp(BYTES_MIN, BYTES_MAX).min(disk.space(folder)?.total_bytes / 8);
        let held_bytes = match disk.open_for_reading(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => 0,
            file => file?.size(),
        };
        Ok(Self { disk, folder: folder.to_owned(), path, whole_bytes, held_bytes: Mutex::new(held_bytes) })
    }

    /// Runs `write` until it finds space or the reserve is used up.
    pub(crate) fn draw_for<T>(&self, write: impl Fn() -> Result<T>) -> Result<T> {
        loop {
            match write() {
                Err(error) if error.is_out_of_space() && self.give_up_piece()? => {}
                result => return result,
            }
        }
    }

    fn give_up_piece(&self) -> Result<bool> {
        let mut held_bytes = self.held_bytes.lock();
        if *held_bytes == 0 {
            return Ok(false);
        }
        let left_bytes =
            (*held_bytes).min(self.whole_bytes).saturating_sub(self.whole_bytes.div_ceil(PIECE_COUNT));
        self.disk.open_for_writing(&self.path)?.truncate(left_bytes)?;
        *held_bytes = left_bytes;
        Ok(true)
    }

    /// Makes the reserve whole again, if the disk has room for that.
    pub(crate) fn refill(&self) -> Result<()> {
        let mut held_bytes = self.held_bytes.lock();
        let missing_bytes = self.whole_bytes.saturating_sub(*held_bytes);
        if missing_bytes > 0 && self.space()?.free_bytes >= missing_bytes + self.margin_bytes() {
            let file = self.disk.open_for_writing(&self.path)?;
            // A failed allocation may have kept a part.
            file.allocate(self.whole_bytes).inspect_err(|_| drop(file.truncate(*held_bytes)))?;
            *held_bytes = self.whole_bytes;
        }
        Ok(())
    }

    pub(crate) fn space(&self) -> Result<Space> {
        Ok(self.disk.space(&self.folder)?)
    }

    /// Whether the reserve is in use, or about to be.
    pub(crate) fn is_reached(&self, space: Space) -> bool {
        *self.held_bytes.lock() < self.whole_bytes || space.free_bytes < self.margin_bytes()
    }

    /// Whether what is left must be kept for freeing space.
    pub(crate) fn is_low(&self) -> bool {
        *self.held_bytes.lock() < self.whole_bytes / 2
    }

    fn margin_bytes(&self) -> u64 {
        self.whole_bytes / 4
    }
}
