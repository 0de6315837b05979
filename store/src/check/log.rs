//! Checking every record of the log.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use apogee_message::Position;

use super::{Finding, Remedy, Report};
use crate::Kind;
use crate::disk::{Access, ReadFile};
use crate::error::{Result, StoreError};
use crate::folder::{Folder, Shelf};
use crate::log::PREFIX_BYTES;
use crate::log::scan::survey;
use crate::log::search::{remains, written_end};
use crate::log::segment::{SEGMENT_BYTES_MAX, Segment};
use crate::mark::Mark;

/// The log as it will be once the damage is set aside.
pub(super) struct Log {
    pub(super) segments: Vec<Arc<Segment>>,
    pub(super) end: Position,
}

pub(super) fn check_log(
    folder: &Folder,
    log_start: Position,
    mark: Mark,
    report: &mut Report,
) -> Result<Log> {
    let starts = folder.list(Shelf::Log)?;
    let (mut surveyed, mut start, mut synced) = (Vec::new(), log_start, mark.synced);
    loop {
        let mut segment = open_or_empty(folder, start)?;
        let mut found = survey(&segment, start, mark.synced, folder.id())?;
        let next = starts.iter().copied().find(|&next| next > start);
        if next.is_some_and(|next| next < segment.end) {
            return Err(segment.damaged(segment.end, "the file reaches into the next segment"));
        }
        let needed_end = next
            .filter(|&next| next <= mark.synced || segment.end == start)
            .unwrap_or(mark.synced.max(start) + PREFIX_BYTES as u64);
        if !found.is_finished && segment.end < needed_end {
            segment = extend(folder, &segment, needed_end, report)?;
            found = survey(&segment, start, mark.synced, folder.id())?;
        }
        report.record_count += found.record_count;
        (start, synced) = (segment.end, synced.max(found.synced));
        surveyed.push((segment, found.gaps));
        if start > mark.end || !found.is_finished && next != Some(start) {
            break;
        }
    }

    let (synced, mut log) = (synced.min(mark.end), Log { segments: Vec::new(), end: mark.end });
    for (segment, gaps) in surveyed {
        let mut set_aside = segment.set_aside.clone();
        for gap in gaps {
            let damaged = gap.start..gap.end.min(synced);
            if !damaged.is_empty() {
                report.findings.push(damage(&segment, damaged.clone())?);
                set_aside.push(damaged);
            }
            let end = gap.start.max(synced);
            if end < gap.end && end < log.end {
                log.end = end;
                report.torn_tail = (written_end(&segment, end)? > end).then_some(end);
            }
        }
        set_aside.sort_unstable_by_key(|range| range.start);
        log.segments.push(Arc::new(Segment { set_aside, ..(*segment).clone() }));
    }
    Ok(log)
}

pub(super) fn open_or_empty(folder: &Folder, start: Position) -> Result<Arc<Segment>> {
    match Segment::open(folder, start) {
        Err(StoreError::MissingSegment { .. }) => Ok(Segment::of(folder, start, Arc::new(Extended(None, 0)))),
        segment => segment,
    }
}

fn extend(folder: &Folder, segment: &Segment, end: Position, report: &mut Report) -> Result<Arc<Segment>> {
    let (bytes, cause) = (end - segment.start, "the rest of the segment is missing");
    if bytes > SEGMENT_BYTES_MAX {
        return Err(segment.damaged(segment.end, cause));
    }
    report.findings.push(Finding {
        path: segment.path.clone(),
        offset: segment.file.size(),
        cause: cause.to_owned(),
        remedy: Remedy::Extend { segment: segment.start..end },
    });
    Ok(Segment::of(folder, segment.start, Arc::new(Extended(Some(segment.file.clone()), bytes))))
}

fn damage(segment: &Segment, range: Range<Position>) -> Result<Finding> {
    let content = match remains(segment, range.clone())?.first() {
        Some(first) => {
            let kind = match first.kind {
                Kind::Queued => "message",
                Kind::Timer => "delayed message",
                Kind::Half => "half message",
            };
            format!("they seem to begin with a {kind} for queue {} of {:?}", first.queue_id, first.topic)
        }
        None => "they may have held messages, or changes to topics, groups and offsets".to_owned(),
    };
    Ok(Finding {
        path: segment.path.clone(),
        offset: range.start - segment.start,
        cause: format!("{} bytes hold no whole record; {content}", range.end - range.start),
        remedy: Remedy::SetAside(range),
    })
}

/// A file that is too short or missing, as if zeros brought it to this size.
struct Extended(Option<Arc<dyn ReadFile>>, u64);

impl ReadFile for Extended {
    fn size(&self) -> u64 {
        self.1
    }

    fn read(&self, offset: u64, len: usize, access: Access, out: &mut Vec<u8>) -> io::Result<()> {
        let end = out.len() + len;
        if let Some(file) = self.0.as_ref().filter(|file| offset < file.size()) {
            file.read(offset, len.min((file.size() - offset) as usize), access, out)?;
        }
        out.resize(end, 0);
        Ok(())
    }
}
