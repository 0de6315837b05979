//! A disk in memory.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use apogee_store::disk::{Access, Disk, ReadFile, Space, WriteFile};

#[derive(Default)]
pub(crate) struct File(Mutex<Vec<u8>>);

impl File {
    pub(crate) fn bytes(&self) -> MutexGuard<'_, Vec<u8>> {
        self.0.lock().unwrap()
    }
}

#[derive(Default)]
pub(crate) struct MemoryDisk(Mutex<BTreeMap<PathBuf, Arc<File>>>);

impl MemoryDisk {
    pub(crate) fn files(&self) -> MutexGuard<'_, BTreeMap<PathBuf, Arc<File>>> {
        self.0.lock().unwrap()
    }

    pub(crate) fn copy(&self) -> Self {
        let copy = |file: &File| Arc::new(File(file.bytes().clone().into()));
        Self(Mutex::new(self.files().iter().map(|(path, file)| (path.clone(), copy(file))).collect()))
    }
}

impl Disk for MemoryDisk {
    fn create_folder(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        let name = |path: &PathBuf| Some(path.strip_prefix(folder).ok()?.to_str()?.to_owned());
        Ok(self.files().keys().filter_map(name).collect())
    }

    fn sync_folder(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn open_for_writing(&self, path: &Path) -> io::Result<Arc<dyn WriteFile>> {
        Ok(self.files().entry(path.into()).or_default().clone())
    }

    fn open_for_reading(&self, path: &Path) -> io::Result<Arc<dyn ReadFile>> {
        Ok(self.files().get(path).ok_or(io::ErrorKind::NotFound)?.clone())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let file = self.files().remove(from).ok_or(io::ErrorKind::NotFound)?;
        self.files().insert(to.into(), file);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.files().remove(path).map(drop).ok_or(io::ErrorKind::NotFound.into())
    }

    fn lock(&self, _: &Path) -> io::Result<Option<Box<dyn Send + Sync>>> {
        Ok(Some(Box::new(())))
    }

    fn space(&self, _: &Path) -> io::Result<Space> {
        Ok(Space { total_bytes: 1 << 40, free_bytes: 1 << 40 })
    }
}

impl WriteFile for File {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.allocate(offset + bytes.len() as u64)?;
        self.bytes()[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.bytes().resize(len as usize, 0);
        Ok(())
    }

    fn clear_from(&self, offset: u64) -> io::Result<()> {
        self.bytes().iter_mut().skip(offset as usize).for_each(|byte| *byte = 0);
        Ok(())
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        self.truncate(len.max(self.size()))
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

impl ReadFile for File {
    fn size(&self) -> u64 {
        self.bytes().len() as u64
    }

    fn read(&self, offset: u64, len: usize, _: Access, out: &mut Vec<u8>) -> io::Result<()> {
        let bytes = self.bytes();
        let wanted = bytes.get(offset as usize..).and_then(|rest| rest.get(..len));
        out.extend_from_slice(wanted.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }
}
