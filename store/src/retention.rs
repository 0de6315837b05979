//! When segments expire.

use std::time::Duration;

use crate::Store;

/// How long messages are kept, and what is done as the disk fills. The ratios are percentages of the disk.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Retention {
    pub keep: Duration,
    /// The hours, in local time, in which expired segments are deleted.
    pub delete_hours: Vec<u8>,
    /// Above this, expired segments are deleted at any hour.
    pub disk_used_ratio_max: u8,
    /// Above this, unexpired segments are deleted too, if `clean_forcibly` allows it.
    pub disk_clean_forcibly_ratio: u8,
    /// Above this, new messages are refused.
    pub disk_warning_ratio: u8,
    pub clean_forcibly: bool,
}

impl Store {
    /// Nothing expires until this is called. It may be called again at any time.
    pub fn set_retention(&self, retention: Retention) {
        *self.retention.lock() = Some(retention);
    }
}
