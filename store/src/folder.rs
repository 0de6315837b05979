//! The store's files: where they are, and how one is replaced safely.
//!
//! ```text
//! identity             format version and store id
//! lock                 held while a broker runs
//! synced               a lower bound on how far the log was synced
//! commitlog/POSITION   segments
//! index/POSITION       the index of the log from there to the next checkpoint
//! snapshot/POSITION    the catalog at that position; the two newest are kept
//! cut/POSITION-TIME    what a recovery cut off the log, kept for the operator
//! ```

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use apogee_message::Position;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Options;
use crate::disk::{Access, Disk, WriteFile};
use crate::error::{Result, StoreError};

/// The version of every file's layout.
pub(crate) const FORMAT: u32 = 1;
const UNFINISHED: &str = "unfinished";

/// A folder of files that are named by a position in the log.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Shelf {
    Log,
    Index,
    Snapshot,
}

pub(crate) struct Folder {
    pub(crate) disk: Arc<dyn Disk>,
    root: PathBuf,
    shelves: [PathBuf; 3],
    id: u64,
    _lock: Box<dyn Send + Sync>,
}

impl Folder {
    /// Locks the store, creating it if the folder holds none.
    pub(crate) fn open(disk: Arc<dyn Disk>, options: &Options) -> Result<Self> {
        let root = std::path::absolute(&options.root)?;
        let log = std::path::absolute(options.log_folder.as_deref().unwrap_or(&root.join("commitlog")))?;
        create_folders(&*disk, &root)?;
        let names = disk.list(&root)?;
        let holds = |name: &str| names.iter().any(|found| found == name);
        if !holds("identity") && ["consumequeue", "checkpoint", "abort"].into_iter().any(holds) {
            return Err(StoreError::Foreign(root));
        }
        let _lock = disk.lock(&root.join("lock"))?.ok_or_else(|| StoreError::InUse(root.clone()))?;
        let shelves = [log, root.join("index"), root.join("snapshot")];
        let mut folder = Self { disk, root, shelves, id: 0, _lock };
        for shelf in &folder.shelves {
            create_folders(&*folder.disk, shelf)?;
        }
        folder.id = folder.load_or_create_id()?;
        for shelf in &folder.shelves {
            for name in folder.disk.list(shelf)?.iter().filter(|name| name.ends_with(UNFINISHED)) {
                folder.disk.remove(&shelf.join(name))?;
            }
        }
        // An earlier run may have stopped between a change to a folder and its sync.
        for path in folder.shelves.iter().chain([&folder.root]) {
            folder.disk.sync_folder(path)?;
        }
        Ok(folder)
    }

    fn load_or_create_id(&self) -> Result<u64> {
        let path = self.root.join("identity");
        match self.load(&path) {
            Err(StoreError::Io(error)) if error.kind() == io::ErrorKind::NotFound => {
                for shelf in [Shelf::Log, Shelf::Snapshot] {
                    if !self.list(shelf)?.is_empty() {
                        return Err(StoreError::Foreign(self.shelf(shelf).to_owned()));
                    }
                }
                let id = fastrand::u64(..);
                self.save(&path, &encode(&id))?;
                Ok(id)
            }
            loaded => loaded,
        }
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    pub(crate) fn shelf(&self, shelf: Shelf) -> &Path {
        &self.shelves[shelf as usize]
    }

    pub(crate) fn path(&self, shelf: Shelf, position: Position) -> PathBuf {
        self.shelf(shelf).join(format!("{position:020}"))
    }

    pub(crate) fn synced_mark_path(&self) -> PathBuf {
        self.root.join("synced")
    }

    pub(crate) fn cut_path(&self, position: Position, now_ms: u64) -> Result<PathBuf> {
        let folder = self.root.join("cut");
        create_folders(&*self.disk, &folder)?;
        Ok(folder.join(format!("{position:020}-{now_ms}")))
    }

    /// The positions of the files on a shelf, rising.
    pub(crate) fn list(&self, shelf: Shelf) -> Result<Vec<Position>> {
        let names = self.disk.list(self.shelf(shelf))?;
        let mut positions: Vec<_> = names
            .iter()
            .filter(|name| name.len() == 20)
            .filter_map(|name| name.parse().ok().map(Position))
            .collect();
        positions.sort_unstable();
        Ok(positions)
    }

    /// Removes the files that `unwanted` picks, for good.
    pub(crate) fn remove_where(&self, shelf: Shelf, unwanted: impl Fn(Position) -> bool) -> Result<()> {
        let positions: Vec<_> =
            self.list(shelf)?.into_iter().filter(|&position| unwanted(position)).collect();
        for &position in &positions {
            self.disk.remove(&self.path(shelf, position))?;
        }
        if !positions.is_empty() {
            self.disk.sync_folder(self.shelf(shelf))?;
        }
        Ok(())
    }

    /// Puts a file at `path` that appears only once `fill` has filled it. Neither the file nor its name is synced.
    pub(crate) fn replace(
        &self,
        path: &Path,
        fill: impl FnOnce(&dyn WriteFile) -> Result<()>,
    ) -> Result<Arc<dyn WriteFile>> {
        let unfinished = path.with_extension(UNFINISHED);
        let file = self.disk.open_for_writing(&unfinished)?;
        if let Err(error) = file.truncate(0).map_err(StoreError::from).and_then(|()| fill(&*file)) {
            // The disk may be full, and then the space matters more than a second error.
            self.disk.remove(&unfinished).ok();
            return Err(error);
        }
        self.disk.rename(&unfinished, path)?;
        drop(file);
        // Opened again so that later errors give the final name.
        Ok(self.disk.open_for_writing(path)?)
    }

    /// Like [`Self::replace`], but after a power cut the file is there whole, or as it was before.
    pub(crate) fn replace_durably(
        &self,
        path: &Path,
        fill: impl FnOnce(&dyn WriteFile) -> Result<()>,
    ) -> Result<Arc<dyn WriteFile>> {
        let file = self.replace(path, |file| fill(file).and_then(|()| Ok(file.sync()?)))?;
        self.disk.sync_folder(path.parent().expect("store files are in a folder"))?;
        Ok(file)
    }

    /// Saves what [`encode`] made.
    pub(crate) fn save(&self, path: &Path, encoded: &[u8]) -> Result<()> {
        self.replace_durably(path, |file| Ok(file.write_at(0, encoded)?)).map(drop)
    }

    /// Reads back what [`encode`] made.
    pub(crate) fn load<T: DeserializeOwned>(&self, path: &Path) -> Result<T> {
        let file = self.disk.open_for_reading(path)?;
        let mut bytes = Vec::new();
        file.read(0, file.size() as usize, Access::Blocking, &mut bytes)?;
        let (format, value) = bytes
            .split_last_chunk()
            .filter(|(content, checksum)| crc32fast::hash(content) == u32::from_be_bytes(**checksum))
            .and_then(|(content, _)| content.split_first_chunk())
            .ok_or_else(|| StoreError::damaged(path, 0, "its checksum does not match"))?;
        match u32::from_be_bytes(*format) {
            FORMAT => postcard::from_bytes(value).map_err(|error| StoreError::damaged(path, 0, error)),
            format => Err(StoreError::NewerFormat { path: path.to_owned(), format }),
        }
    }
}

/// The content of a small file: the format version, the value and a checksum.
pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = postcard::to_extend(value, FORMAT.to_be_bytes().to_vec()).expect("plain data encodes");
    bytes.extend_from_slice(&crc32fast::hash(&bytes).to_be_bytes());
    bytes
}

/// Creates a folder and its missing parents so that they outlast a power cut.
fn create_folders(disk: &dyn Disk, path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent() else { return Ok(()) };
    if disk.create_folder(path).is_err() {
        create_folders(disk, parent)?;
        disk.create_folder(path)?;
    }
    match disk.sync_folder(parent) {
        // A parent that we may not read is one in which someone else made the folder.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        result => result,
    }
}
