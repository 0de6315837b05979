//! Counters over time and by size. They need no background work, so an idle broker spends nothing on them.

/// What happened in a recent stretch of time.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Window {
    pub(crate) sum: u64,
    pub(crate) per_second: f64,
}

/// Sums for the last `SLOTS` slots of `SECONDS` each, the newest of which is still filling.
#[derive(Debug, Clone)]
struct Ring<const SLOTS: usize, const SECONDS: u64> {
    sums: [u64; SLOTS],
    newest_slot: u64,
}

impl<const SLOTS: usize, const SECONDS: u64> Default for Ring<SLOTS, SECONDS> {
    fn default() -> Self {
        Self { sums: [0; SLOTS], newest_slot: 0 }
    }
}

impl<const SLOTS: usize, const SECONDS: u64> Ring<SLOTS, SECONDS> {
    const SLOT_MS: u64 = SECONDS * 1000;

    #[inline]
    fn add(&mut self, amount: u64, uptime_ms: u64) {
        let slot = self.newest_slot.max(uptime_ms / Self::SLOT_MS);
        for passed in (self.newest_slot + 1..=slot).take(SLOTS) {
            self.sums[passed as usize % SLOTS] = 0;
        }
        self.newest_slot = slot;
        self.sums[slot as usize % SLOTS] += amount;
    }

    /// The slot that is filling and the `whole_slots` before it.
    fn window(&self, whole_slots: u64, uptime_ms: u64) -> Window {
        let first = (uptime_ms / Self::SLOT_MS).saturating_sub(whole_slots);
        let kept = first.max((self.newest_slot + 1).saturating_sub(SLOTS as u64));
        let sum = (kept..=self.newest_slot).map(|slot| self.sums[slot as usize % SLOTS]).sum();
        Window { sum, per_second: sum as f64 * 1000.0 / (uptime_ms - first * Self::SLOT_MS).max(1000) as f64 }
    }
}

/// A count since the start, and over the last minute, hour and day.
#[derive(Debug, Clone, Default)]
pub(crate) struct Series {
    pub(crate) total: u64,
    minute: Ring<7, 10>,
    hour: Ring<7, 600>,
    day: Ring<9, 10_800>,
}

impl Series {
    #[inline]
    pub(crate) fn add(&mut self, amount: u64, uptime_ms: u64) {
        self.total += amount;
        self.minute.add(amount, uptime_ms);
        self.hour.add(amount, uptime_ms);
        self.day.add(amount, uptime_ms);
    }

    /// Over about the last minute.
    pub(crate) fn per_second(&self, uptime_ms: u64) -> f64 {
        self.minute.window(6, uptime_ms).per_second
    }

    /// About the last 10 seconds, minute and 10 minutes.
    pub(crate) fn recent(&self, uptime_ms: u64) -> [Window; 3] {
        [self.minute.window(1, uptime_ms), self.minute.window(6, uptime_ms), self.hour.window(1, uptime_ms)]
    }

    /// About the last minute, hour and day.
    pub(crate) fn lasting(&self, uptime_ms: u64) -> [Window; 3] {
        [self.minute.window(6, uptime_ms), self.hour.window(6, uptime_ms), self.day.window(8, uptime_ms)]
    }
}

/// How many values were at most each of `BOUNDS` bounds and above the one before.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Histogram<const BOUNDS: usize> {
    pub(crate) counts: [u64; BOUNDS],
    pub(crate) count: u64,
    pub(crate) sum: u64,
}

impl<const BOUNDS: usize> Default for Histogram<BOUNDS> {
    fn default() -> Self {
        Self { counts: [0; BOUNDS], count: 0, sum: 0 }
    }
}

impl<const BOUNDS: usize> Histogram<BOUNDS> {
    /// Adds `count` equal values that make up `sum`.
    #[inline]
    pub(crate) fn add(&mut self, bounds: &[u64; BOUNDS], count: u64, sum: u64) {
        if let Some(at) = bounds.iter().position(|&bound| sum <= bound * count) {
            self.counts[at] += count;
        }
        self.count += count;
        self.sum += sum;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_rate_shows_in_every_window_and_then_fades() {
        let mut series = Series::default();
        let end_ms = 30 * 3_600_000;
        (0..end_ms).step_by(1000).for_each(|now_ms| series.add(5, now_ms));
        for window in series.recent(end_ms).into_iter().chain(series.lasting(end_ms)) {
            assert_eq!(window.per_second, 5.0);
        }
        assert_eq!(series.lasting(end_ms).map(|window| window.sum), [300, 18_000, 432_000]);
        assert_eq!(series.lasting(end_ms + 120_000).map(|window| window.sum), [0, 18_000, 432_000]);

        series.add(1, end_ms + 3 * 86_400_000);
        assert_eq!(series.lasting(end_ms + 3 * 86_400_000).map(|window| window.sum), [1, 1, 1]);
    }

    #[test]
    fn a_bound_belongs_to_its_own_bucket() {
        let mut histogram = Histogram::default();
        for (count, sum) in [(1, 10), (2, 22), (1, 101)] {
            histogram.add(&[10, 100], count, sum);
        }
        assert_eq!(histogram, Histogram { counts: [1, 2], count: 4, sum: 133 });
    }
}
