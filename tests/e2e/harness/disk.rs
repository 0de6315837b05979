//! The real disk, with a log that stalls or fails on demand.

use std::io;
use std::path::Path;
use std::sync::Arc;

use apogee_store::disk::{Access, Disk, OsDisk, ReadFile, Space, WriteFile};
use parking_lot::{Condvar, Mutex};

use super::wait_until;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fault {
    StalledWrites,
    StalledSyncs,
    /// Nothing but the newest records is in the page cache, and the disk does not answer.
    StalledReads,
    FailedSyncs,
}

#[derive(Default)]
struct State {
    fault: Option<Fault>,
    /// How many calls have met it.
    victims: usize,
}

#[derive(Clone, Default)]
pub(crate) struct FaultyDisk(Arc<(Mutex<State>, Condvar)>);

impl FaultyDisk {
    pub(crate) fn suffer(&self, fault: Fault) {
        *self.0.0.lock() = State { fault: Some(fault), victims: 0 };
    }

    pub(crate) fn heal(&self) {
        self.0.0.lock().fault = None;
        self.0.1.notify_all();
    }

    #[track_caller]
    pub(crate) fn wait_for_victim(&self) {
        wait_until("a call to get stuck in the disk", || self.0.0.lock().victims > 0);
    }

    fn has(&self, fault: Fault) -> bool {
        self.0.0.lock().fault == Some(fault)
    }

    fn wait_out(&self, stall: Fault) {
        let (state, healed) = &*self.0;
        let mut state = state.lock();
        state.victims += usize::from(state.fault == Some(stall));
        healed.wait_while(&mut state, |state| state.fault == Some(stall));
    }
}

fn is_segment(path: &Path) -> bool {
    path.parent().is_some_and(|folder| folder.ends_with("commitlog")) && path.extension().is_none()
}

impl Disk for FaultyDisk {
    fn open_for_writing(&self, path: &Path) -> io::Result<Arc<dyn WriteFile>> {
        let file = OsDisk.open_for_writing(path)?;
        Ok(if is_segment(path) { Arc::new(Segment { file, disk: self.clone() }) } else { file })
    }

    fn open_for_reading(&self, path: &Path) -> io::Result<Arc<dyn ReadFile>> {
        let file = OsDisk.open_for_reading(path)?;
        Ok(if is_segment(path) { Arc::new(Segment { file, disk: self.clone() }) } else { file })
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        OsDisk.create_folder(path)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        OsDisk.list(folder)
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        OsDisk.sync_folder(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        OsDisk.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        OsDisk.remove(path)
    }

    fn lock(&self, path: &Path) -> io::Result<Option<Box<dyn Send + Sync>>> {
        OsDisk.lock(path)
    }

    fn space(&self, folder: &Path) -> io::Result<Space> {
        OsDisk.space(folder)
    }
}

struct Segment<File: ?Sized> {
    file: Arc<File>,
    disk: FaultyDisk,
}

impl WriteFile for Segment<dyn WriteFile> {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.disk.wait_out(Fault::StalledWrites);
        self.file.write_at(offset, bytes)
    }

    /// Does not really sync. The broker then takes the disk for a quick one and calls it from network threads,
    /// which is the harder case.
    fn sync(&self) -> io::Result<()> {
        self.disk.wait_out(Fault::StalledSyncs);
        if self.disk.has(Fault::FailedSyncs) { Err(io::Error::other("the disk has died")) } else { Ok(()) }
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.file.truncate(len)
    }

    fn clear_from(&self, offset: u64) -> io::Result<()> {
        self.file.clear_from(offset)
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        self.file.allocate(len)
    }
}

impl ReadFile for Segment<dyn ReadFile> {
    fn size(&self) -> u64 {
        self.file.size()
    }

    fn read(&self, offset: u64, len: usize, access: Access, out: &mut Vec<u8>) -> io::Result<()> {
        match access {
            Access::IfCached if self.disk.has(Fault::StalledReads) => {
                return Err(io::ErrorKind::WouldBlock.into());
            }
            Access::Blocking => self.disk.wait_out(Fault::StalledReads),
            _ => {}
        }
        self.file.read(offset, len, access, out)
    }
}
