//! Saving index parts and snapshots, off the path of appends.
//!
//! A part's file is written as soon as the part closes, which frees its memory without waiting for the disk.
//! It counts only once a snapshot lists it, and a snapshot is saved only after the log and the files that it
//! covers are synced.

use std::sync::Arc;

use apogee_message::Position;

use crate::disk::WriteFile;
use crate::error::Result;
use crate::folder::{self, Folder, Shelf};
use crate::index::{FileIndex, MemoryIndex, Part, PartInfo};
use crate::log::scan::{Scanned, Scanner};
use crate::snapshot::{Coverage, Snapshot};
use crate::state::View;
use crate::{Store, TopicId};

/// What is on the disk apart from the log.
pub(crate) struct Keeper {
    /// The newest saved snapshot, or the empty catalog before the first.
    newest: Coverage,
    synced_mark: Arc<dyn WriteFile>,
    marked: Position,
}

impl Keeper {
    pub(crate) fn new(folder: &Folder, newest: Coverage, synced: Position) -> Result<Self> {
        Ok(Self { newest, synced_mark: save_synced_mark(folder, synced)?, marked: synced })
    }
}

/// The mark has a fixed size, so that it can be overwritten in place within one sector.
fn encode_mark(synced: Position) -> Vec<u8> {
    folder::encode(&synced.0.to_be_bytes())
}

pub(crate) fn save_synced_mark(folder: &Folder, synced: Position) -> Result<Arc<dyn WriteFile>> {
    folder.replace_durably(&folder.synced_mark_path(), |file| Ok(file.write_at(0, &encode_mark(synced))?))
}

pub(crate) fn load_synced_mark(folder: &Folder) -> Result<Position> {
    Ok(Position(u64::from_be_bytes(folder.load(&folder.synced_mark_path())?)))
}

impl Store {
    /// Writes the files of the closed parts.
    pub fn file_parts(&self) -> Result<()> {
        let _filing = self.filing.lock();
        loop {
            let mut state = self.state.lock();
            let Some(part) = state.unfiled.front().cloned() else {
                if let Some(snapshot) = state.snapshot.take() {
                    *self.ready_snapshot.lock() = Some(snapshot);
                    self.alarms.keeper.ring();
                }
                return Ok(());
            };
            drop(state);
            let file = FileIndex::write(&self.folder, &part)?;
            let mut state = self.state.lock();
            state.unfiled.pop_front();
            replace_part(&mut state.view, file);
            state.waiters.wake_producers();
            Self::wake(state);
        }
    }

    /// Saves the newest snapshot that is ready, then removes the files that the two newest do not need.
    pub fn save_snapshot(&self) -> Result<()> {
        let mut keeper = self.keeper.lock();
        let Some(snapshot) = self.ready_snapshot.lock().take() else { return Ok(()) };
        if let Err(error) = self.save(&snapshot, keeper.newest) {
            self.ready_snapshot.lock().get_or_insert(snapshot);
            return Err(error);
        }
        let older = std::mem::replace(&mut keeper.newest, snapshot.coverage);
        let kept = [older.position, keeper.newest.position];
        self.folder.remove_where(Shelf::Snapshot, |position| !kept.contains(&position))?;
        self.folder.remove_where(Shelf::Index, |position| position < older.log_start)?;
        self.folder.remove_where(Shelf::Log, |position| position < older.log_start)
    }

    fn save(&self, snapshot: &Snapshot, previous: Coverage) -> Result<()> {
        if self.synced() < snapshot.coverage.position {
            self.sync()?;
        }
        let is_new = |position| (previous.position..snapshot.coverage.position).contains(&position);
        for position in self.folder.list(Shelf::Index)?.into_iter().filter(|&position| is_new(position)) {
            sync_index_file(&self.folder, position)?;
        }
        self.folder.disk.sync_folder(self.folder.shelf(Shelf::Index))?;
        snapshot.save(&self.folder)
    }

    /// Notes how far the log is synced, so that recovery can tell damage before that from a torn tail.
    pub fn mark_synced(&self) -> Result<()> {
        let mut keeper = self.keeper.lock();
        let synced = self.synced();
        if synced > keeper.marked {
            keeper.synced_mark.write_at(0, &encode_mark(synced))?;
            keeper.synced_mark.sync()?;
            keeper.marked = synced;
        }
        Ok(())
    }

    /// Takes a checkpoint and saves it, so that the next start has nothing to replay.
    pub fn checkpoint_now(&self, now_ms: u64) -> Result<()> {
        self.lock().checkpoint(now_ms)?;
        self.file_parts()?;
        self.save_snapshot()?;
        self.mark_synced()
    }

    /// Builds again the index files in which a read has met damage.
    pub fn repair_parts(&self) -> Result<()> {
        let view = self.state.lock().view.clone();
        for part in view.parts.iter().filter(|part| matches!(part, Part::File(file) if file.is_damaged())) {
            let topic_of = |name: &str, position| Some(self.lock().topic_of_record(name, position)?.id);
            let file = rebuild_part(&self.folder, &view, part.info(), self.options.key_index, topic_of)?;
            replace_part(&mut self.state.lock().view, file);
        }
        Ok(())
    }
}

fn replace_part(view: &mut Arc<View>, file: Arc<FileIndex>) {
    // A part that has expired meanwhile is not found.
    if let Ok(at) = view.parts.binary_search_by_key(&file.info.start, |part| part.info().start) {
        Arc::make_mut(view).parts[at] = Part::File(file);
    }
}

fn sync_index_file(folder: &Folder, part_start: Position) -> Result<()> {
    Ok(folder.disk.open_for_writing(&folder.path(Shelf::Index, part_start))?.sync()?)
}

/// Writes the file of a closed part from the log.
pub(crate) fn rebuild_part(
    folder: &Folder,
    view: &View,
    info: PartInfo,
    key_index: bool,
    topic_of: impl Fn(&str, Position) -> Option<TopicId>,
) -> Result<Arc<FileIndex>> {
    let segment = view.segment(info.start).expect("a part lies in a segment");
    let mut scanner = Scanner::new(segment, info.start, folder.id());
    let mut index = MemoryIndex::new(info.start, key_index);
    while scanner.position() < info.end {
        let position = scanner.position();
        match scanner.next()? {
            Scanned::Message { record, marks, size } => {
                index.add(&record, size as u32, marks.kind, topic_of(record.message.topic, position));
            }
            Scanned::Control { .. } => {}
            Scanned::Blank => break,
            Scanned::NoRecord => return Err(segment.damaged(position, "there is no whole record there")),
        }
    }
    index.info = info;
    let file = FileIndex::write(folder, &index)?;
    sync_index_file(folder, info.start)?;
    tracing::info!("rebuilt {} from the log", folder.path(Shelf::Index, info.start).display());
    Ok(file)
}
