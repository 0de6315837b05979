//! Checking a closed store, and setting its damage aside.

mod log;
mod report;

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use apogee_message::Position;

pub use report::{Finding, LostMessages, Remedy, Report};

use self::log::{Log, check_log, open_or_empty};
use crate::disk::{Disk, WriteFile};
use crate::error::{Result, StoreError};
use crate::folder::{Folder, Shelf};
use crate::index::FileIndex;
use crate::log::POSITION_MAX;
use crate::log::scan::{Scanned, Scanner};
use crate::log::segment::Segment;
use crate::mark::Mark;
use crate::recovery::replay;
use crate::reserve::Claim;
use crate::state::{State, View};
use crate::{Catalog, Kind, Options, QueueKey, Topic, snapshot};

/// Verifies every record, index file and snapshot, and changes nothing. Damage is in the report; an error means that
/// the check could not be made, as when a broker is using the store.
pub fn check(disk: Arc<dyn Disk>, options: &Options) -> Result<Report> {
    examine(&Folder::open_existing(disk, options)?)
}

/// Applies the remedies of a [`check`] and gives its report. The damaged ranges of the log are copied to `cut/` and
/// passed over from then on; all other messages keep their positions and offsets. If a finding needs
/// [`Remedy::Restore`], that is the error and nothing is changed.
pub fn set_aside(disk: Arc<dyn Disk>, options: &Options, now_ms: u64) -> Result<Report> {
    let mut folder = Folder::open_existing(disk, options)?;
    let report = examine(&folder)?;
    if let Some(finding) = report.findings.iter().find(|finding| finding.remedy == Remedy::Restore) {
        return Err(StoreError::damaged(&finding.path, finding.offset, &finding.cause));
    }
    folder.tidy(options)?;
    let mut ranges = folder.set_aside.clone();
    for Finding { offset, remedy, .. } in &report.findings {
        match remedy {
            Remedy::Extend { segment } => extend(&folder, segment.clone())?,
            Remedy::SetAside(range) => {
                Segment::open(&folder, Position(range.start.0 - offset))?.save_copy(
                    &folder,
                    range.clone(),
                    now_ms,
                )?;
                ranges.push(range.clone());
            }
            Remedy::Rebuild | Remedy::Restore => {}
        }
    }
    ranges.sort_unstable_by_key(|range| range.start);
    folder.save_set_aside(ranges)?;
    for finding in report.findings.iter().filter(|finding| finding.remedy == Remedy::Rebuild) {
        match folder.disk.remove(&finding.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            removed => removed?,
        }
    }
    Ok(report)
}

/// The file is replaced by a longer copy, so that a crash leaves it as it was.
fn extend(folder: &Folder, range: Range<Position>) -> Result<()> {
    let old = open_or_empty(folder, range.start)?;
    let copy = |file: &dyn WriteFile| {
        file.truncate(range.end - range.start)?;
        old.copy(old.start..old.end, file)
    };
    folder.replace_durably(&old.path, Claim::ReserveToo, copy).map(drop)
}

fn examine(folder: &Folder) -> Result<Report> {
    let mut report = Report::default();
    for position in folder.list(Shelf::Snapshot)? {
        report.note(snapshot::load(folder, position), Remedy::Rebuild)?;
    }
    report.note(Mark::load(folder), Remedy::Rebuild)?;
    let examined = examine_log(folder, &mut report);
    report.note(examined, Remedy::Restore)?;
    Ok(report)
}

fn examine_log(folder: &Folder, report: &mut Report) -> Result<()> {
    let (catalog, position) = snapshot::load_newest(folder, POSITION_MAX)?;
    let mark = Mark::load_with_proofs(folder, position)?;
    match folder.list(Shelf::Log)?.first() {
        None if mark.synced == Position(0) => return Ok(()),
        Some(&first) if first > position && position == Position(0) => {
            let cause = "there is no snapshot, and the log lacks its first segment";
            return Err(StoreError::damaged(folder.shelf(Shelf::Snapshot), 0, cause));
        }
        _ => {}
    }
    for &info in &catalog.parts {
        match FileIndex::open(folder, info).and_then(|file| file.verify()) {
            Err(StoreError::Io(error)) if error.kind() == io::ErrorKind::NotFound => {
                report.add(&folder.path(Shelf::Index, info.start), 0, "it is missing", Remedy::Rebuild);
            }
            verified => report.note(verified, Remedy::Rebuild)?,
        }
    }
    let log = check_log(folder, catalog.log_start, mark, report)?;
    let catalog = replay_in_memory(folder, &log, catalog, position)?;
    if log.segments.iter().any(|segment| !segment.set_aside.is_empty()) {
        report.lost = find_lost(folder, &log, &catalog)?;
    }
    Ok(())
}

impl Report {
    /// Turns damage into a finding.
    fn note<T>(&mut self, result: Result<T>, remedy: Remedy) -> Result<()> {
        match result {
            Err(StoreError::Damaged { path, offset, cause }) => self.add(&path, offset, &cause, remedy),
            result => drop(result?),
        }
        Ok(())
    }

    fn add(&mut self, path: &Path, offset: u64, cause: &str, remedy: Remedy) {
        self.findings.retain(|earlier| earlier.path != path || earlier.remedy != Remedy::Rebuild);
        self.findings.push(Finding { path: path.to_owned(), offset, cause: cause.to_owned(), remedy });
    }
}

/// The catalog that the next start will arrive at.
fn replay_in_memory(folder: &Folder, log: &Log, catalog: Catalog, position: Position) -> Result<Catalog> {
    let segment_at = |position| {
        let found = log.segments.iter().find(|segment| (segment.start..segment.end).contains(&position));
        let missing = || StoreError::damaged(folder.path(Shelf::Log, position), 0, "it is missing");
        found.cloned().ok_or_else(missing)
    };
    let view = View { segments: vec![segment_at(position)?], parts: Vec::new() };
    let mut state = State::new(catalog, view, position, false);
    replay(folder, &mut state, Mark { synced: position, end: log.end }, segment_at, |state| {
        if state.unfiled.pop_front().is_some() {
            Arc::make_mut(&mut state.view).parts.clear();
        }
        Ok(())
    })?;
    Ok(state.catalog)
}

/// The offsets that the queues have and that no whole record does.
fn find_lost(folder: &Folder, log: &Log, catalog: &Catalog) -> Result<Vec<LostMessages>> {
    let mut lost = Vec::new();
    let mut expected: BTreeMap<QueueKey, u64> = BTreeMap::new();
    let mut reach = |topic: &Topic, queue_id, offset: u64| {
        let next = expected.insert(topic.key(queue_id), offset.saturating_add(1));
        let offsets = next.unwrap_or(topic.queue(queue_id).min_offset)..offset;
        if !offsets.is_empty() {
            lost.push(LostMessages { topic: topic.name.clone(), queue_id, offsets });
        }
    };
    for segment in &log.segments {
        let mut scanner = Scanner::new(segment, segment.start, folder.id());
        while scanner.position() < log.end {
            match scanner.next()? {
                Scanned::Message { record, marks, .. } if marks.kind == Kind::Queued => {
                    if let Some(topic) =
                        catalog.topic_of_record(record.message.topic, record.placement.position)
                    {
                        reach(topic, record.message.queue_id, record.placement.queue_offset);
                    }
                }
                Scanned::Blank | Scanned::NoRecord => break,
                _ => {}
            }
        }
    }
    for topic in catalog.topics() {
        (0..topic.used_queue_count()).for_each(|id| reach(topic, id, topic.queue(id).next_offset));
    }
    lost.sort_by_key(|lost| (lost.topic.clone(), lost.queue_id, lost.offsets.start));
    Ok(lost)
}
