//! Keeps clients that repeat themselves from flooding the log.

use std::hash::{BuildHasher, Hash};
use std::time::{Duration, Instant};

use foldhash::HashSet;
use parking_lot::Mutex;

const WINDOW: Duration = Duration::from_secs(60);
const SUBJECTS_PER_WINDOW: usize = 20;

/// Allows one line a minute about each subject, for a limited number of subjects.
#[derive(Debug, Default)]
pub(crate) struct Throttle(Mutex<Window>);

#[derive(Debug, Default)]
struct Window {
    end: Option<Instant>,
    subject_hashes: HashSet<u64>,
}

impl Throttle {
    pub(crate) fn allows(&self, subject: impl Hash, now: Instant) -> bool {
        let Window { end, subject_hashes } = &mut *self.0.lock();
        if end.is_none_or(|end| now >= end) {
            *end = Some(now + WINDOW);
            subject_hashes.clear();
        }
        let hash = subject_hashes.hasher().hash_one(subject);
        subject_hashes.len() < SUBJECTS_PER_WINDOW && subject_hashes.insert(hash)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_and_floods_wait_for_the_next_window() {
        let (throttle, now) = (Throttle::default(), Instant::now());
        assert!(throttle.allows("orders", now));
        assert!(!throttle.allows("orders", now + WINDOW / 2));
        assert_eq!((0..100).filter(|subject| throttle.allows(subject, now)).count(), SUBJECTS_PER_WINDOW - 1);
        assert!(throttle.allows("orders", now + WINDOW));
    }
}
