//! Opening a store: load the newest snapshot, replay the log after it, and cut off a torn tail.
//!
//! | What is found | What is done |
//! | --- | --- |
//! | No whole record, past the synced mark | The log ends there. What follows is saved in `cut/` and cleared. |
//! | No whole record, before the synced mark | Damage: an error that names the file and the byte. Nothing is changed. |
//! | A missing or shortened segment | The same. |
//! | A missing, damaged or stale index file | It is rebuilt from the log. |
//! | A damaged snapshot | The older one is used, or else the whole log; an error if that has begun to expire. |

use std::io;
use std::sync::{Arc, OnceLock};

use apogee_message::Position;
use parking_lot::{Mutex, RwLock};

use crate::checkpoint::{Keeper, load_synced_mark, rebuild_part, save_synced_mark};
use crate::disk::{Access, Disk};
use crate::error::{Result, StoreError};
use crate::flush::Writer;
use crate::folder::{Folder, Shelf};
use crate::index::{FileIndex, Part};
use crate::log::PREFIX_BYTES;
use crate::log::scan::{Scanned, Scanner};
use crate::log::segment::{NewSegment, Segment};
use crate::snapshot::{self, Coverage};
use crate::state::{State, View};
use crate::{AtomicPosition, Catalog, Options, Store};

/// A cut tail is saved up to the first stretch of this many zeros.
const CUT_WINDOW_BYTES: u64 = 1 << 20;

impl Store {
    /// Opens the store in `options.root`, or creates one. Everything in it is durable and visible afterwards.
    pub fn open(disk: Arc<dyn Disk>, options: Options, now_ms: u64) -> Result<Self> {
        let folder = Folder::open(disk, &options)?;
        let (catalog, position) = snapshot::load_newest(&folder)?;
        let coverage = Coverage { log_start: catalog.log_start, position };
        let synced = synced_lower_bound(&folder)?.max(position);
        if synced == Position(0) && folder.list(Shelf::Log)?.is_empty() {
            NewSegment::create(&folder, Position(0), options.segment_bytes)?;
        }
        let view = open_view(&folder, &catalog, position, options.key_index)?;
        let mut state = State::new(catalog, view, position, options.key_index);
        replay(&folder, &mut state, synced)?;

        let (end, segments) = (state.end, &mut Arc::make_mut(&mut state.view).segments);
        let current = cut(&folder, &segments.pop().expect("replay ends in a segment"), end, now_ms)?;
        segments.push(current.segment.clone());
        folder.remove_where(Shelf::Index, |start| start >= state.open_part.info.start)?;
        state.opened_at = end;

        let store = Self {
            keeper: Mutex::new(Keeper::new(&folder, coverage, end)?),
            options,
            folder,
            state: Mutex::new(state),
            writer: Mutex::new(Writer::new(current, end)),
            syncing: Mutex::default(),
            filing: Mutex::default(),
            ready_snapshot: Mutex::default(),
            carrying: RwLock::default(),
            spare: Mutex::default(),
            synced: AtomicPosition::new(end),
            visible: AtomicPosition::new(end),
            retention: Mutex::default(),
            pace: Default::default(),
            alarms: Default::default(),
            failure: OnceLock::new(),
        };
        store.file_parts()?;
        Ok(store)
    }

    /// Makes a closed store's log end at `position`, a record boundary that no snapshot before it has expired past.
    /// What is cut is saved like a torn tail. A replica does this to drop records that its new master never had.
    pub fn truncate(disk: Arc<dyn Disk>, options: &Options, position: Position, now_ms: u64) -> Result<()> {
        let folder = Folder::open(disk, options)?;
        let segments = folder.list(Shelf::Log)?;
        let has_earlier_snapshot =
            folder.list(Shelf::Snapshot)?.first().is_some_and(|&first| first <= position);
        let can_replay = has_earlier_snapshot || segments.first() == Some(&Position(0));
        let start = segments.into_iter().rfind(|&start| start <= position).filter(|_| can_replay);
        let segment = Segment::open(&folder, start.ok_or(StoreError::Gone)?)?;
        if position >= segment.end {
            return Err(StoreError::NoRecord(position));
        }
        folder.remove_where(Shelf::Snapshot, |snapshot| snapshot > position)?;
        save_synced_mark(&folder, synced_lower_bound(&folder)?.min(position))?;
        cut(&folder, &segment, position, now_ms).map(drop)
    }
}

fn synced_lower_bound(folder: &Folder) -> Result<Position> {
    match load_synced_mark(folder) {
        Err(StoreError::Io(error)) if error.kind() == io::ErrorKind::NotFound => Ok(Position(0)),
        Err(damage @ StoreError::Damaged { .. }) => {
            tracing::warn!("{damage}; the log is taken as synced up to its snapshot");
            Ok(Position(0))
        }
        loaded => loaded,
    }
}

/// Opens the segments up to the one that holds `position`, and the index parts that the catalog lists.
fn open_view(folder: &Folder, catalog: &Catalog, position: Position, key_index: bool) -> Result<View> {
    let mut view = View::default();
    let starts = folder.list(Shelf::Log)?;
    let mut start = catalog.log_start;
    while start <= position {
        let segment = Segment::open(folder, start)?;
        let next = starts.iter().copied().find(|&next| next > start);
        let is_whole = next.is_none_or(|next| next >= segment.end) && segment.end > start;
        if !is_whole || (segment.end <= position && next != Some(segment.end)) {
            return Err(
                segment.damaged(segment.end, "the file has the wrong length, or the next segment is missing")
            );
        }
        start = segment.end;
        view.segments.push(segment);
    }
    for &info in &catalog.parts {
        let file = FileIndex::open(folder, info).or_else(|error| {
            tracing::warn!("{error}");
            rebuild_part(folder, &view, info, key_index, |name, at| {
                Some(catalog.topic_of_record(name, at)?.id)
            })
        })?;
        view.parts.push(Part::File(file));
    }
    Ok(view)
}

/// Applies the records from the end of `state` until there is none.
fn replay(folder: &Folder, state: &mut State, synced: Position) -> Result<()> {
    loop {
        let segment = state.view.segments.last().expect("the view reaches the snapshot's position").clone();
        let mut scanner = Scanner::new(&segment, state.end, folder.id());
        loop {
            let position = state.end;
            match scanner.next()? {
                Scanned::Message { record, marks, size } => {
                    state
                        .apply_message(&record, size, marks)
                        .map_err(|error| segment.damaged(position, error))?;
                    state.publish(state.end);
                }
                Scanned::Control { control, time_ms, size } => {
                    state.apply_control(control, size, time_ms);
                    file_parts(folder, state)?;
                }
                Scanned::Blank => break,
                Scanned::NoRecord if position >= synced => return Ok(()),
                Scanned::NoRecord => {
                    let cause =
                        format!("there is no whole record there, though the log was synced up to {synced}");
                    return Err(segment.damaged(position, cause));
                }
            }
        }
        // What a killed broker wrote may still be in the page cache alone, and is about to be served.
        folder.disk.open_for_writing(&segment.path)?.sync()?;
        state.apply_blank(Segment::open(folder, segment.end)?);
        file_parts(folder, state)?;
    }
}

/// Keeps the memory of a long replay bounded.
fn file_parts(folder: &Folder, state: &mut State) -> Result<()> {
    while let Some(part) = state.unfiled.pop_front() {
        let parts = &mut Arc::make_mut(&mut state.view).parts;
        *parts.last_mut().expect("it was just closed") = Part::File(FileIndex::write(folder, &part)?);
    }
    Ok(())
}

/// Ends the log at `end`, durably. All that follows is cleared, so that no stale record can ever line up again.
fn cut(folder: &Folder, segment: &Segment, end: Position, now_ms: u64) -> Result<NewSegment> {
    save_cut(folder, segment, end, now_ms)?;
    for later in folder.list(Shelf::Log)?.into_iter().filter(|&start| start > segment.start) {
        save_cut(folder, &*Segment::open(folder, later)?, later, now_ms)?;
    }
    let file = folder.disk.open_for_writing(&segment.path)?;
    let kept_bytes = end - segment.start;
    file.clear_from(kept_bytes)?;
    file.allocate(segment.file.size().max(kept_bytes + PREFIX_BYTES as u64))?;
    file.sync()?;
    folder.remove_where(Shelf::Log, |start| start > segment.start)?;
    Ok(NewSegment { segment: Segment::open(folder, segment.start)?, file })
}

fn save_cut(folder: &Folder, segment: &Segment, from: Position, now_ms: u64) -> Result<()> {
    let window = |at: Position| {
        let mut bytes = Vec::new();
        let len = CUT_WINDOW_BYTES.min(segment.end - at) as usize;
        segment.file.read(at - segment.start, len, Access::Blocking, &mut bytes)?;
        bytes.truncate(bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
        Ok::<_, StoreError>(bytes)
    };
    if window(from)?.is_empty() {
        return Ok(());
    }
    let path = folder.cut_path(from, now_ms)?;
    folder.replace_durably(&path, |file| {
        for at in (from.0..segment.end.0).step_by(CUT_WINDOW_BYTES as usize) {
            match window(Position(at))? {
                bytes if bytes.is_empty() => break,
                bytes => file.write_at(at - from.0, &bytes)?,
            }
        }
        Ok(())
    })?;
    tracing::warn!(
        "cut the unfinished end of the log at {from}; what was there is saved in {}",
        path.display()
    );
    Ok(())
}
