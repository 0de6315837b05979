//! What a check finds.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use apogee_message::Position;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Report {
    /// How many whole records were verified.
    pub record_count: u64,
    pub findings: Vec<Finding>,
    /// The messages that the damage takes from their queues, and those that were set aside earlier.
    pub lost: Vec<LostMessages>,
    /// Where the next start will cut off a write that a crash left unfinished. That is no damage.
    pub torn_tail: Option<Position>,
}

impl Report {
    pub fn is_sound(&self) -> bool {
        self.findings.is_empty()
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    pub path: PathBuf,
    /// The first byte in the file that is affected.
    pub offset: u64,
    pub cause: String,
    pub remedy: Remedy,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Remedy {
    /// The file follows from others, so nothing is lost. [`set_aside`](crate::set_aside) removes it.
    Rebuild,
    /// The segment covers this range again, filled up with zeros. What it lacked is a finding of its own.
    Extend { segment: Range<Position> },
    /// The records in this range of the log are lost. They are saved, and passed over from then on.
    SetAside(Range<Position>),
    /// Only a copy of the file can help.
    Restore,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LostMessages {
    pub topic: Arc<str>,
    pub queue_id: u32,
    pub offsets: Range<u64>,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is damaged at byte {}: {}", self.path.display(), self.offset, self.cause)
    }
}
