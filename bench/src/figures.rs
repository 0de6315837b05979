//! What the runs measured.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Metric {
    /// Messages per second. The only one of which more is better.
    Rate,
    /// The broker's processor time per message.
    CpuUs,
    MedianMs,
    P99Ms,
    /// The broker's peak of anonymous memory.
    MemoryMib,
    /// How much that peak rose during a long run.
    GrowthMib,
    Seconds,
}

impl Metric {
    pub(crate) fn show(self, value: f64) -> String {
        match self {
            Self::Rate => format!("{}/s", with_commas(value.round() as u64)),
            Self::CpuUs => format!("{value:.2} µs"),
            Self::MedianMs | Self::P99Ms => format!("{value:.3} ms"),
            Self::Seconds => format!("{value:.2} s"),
            Self::MemoryMib | Self::GrowthMib => format!("{} MiB", with_commas(value.ceil() as u64)),
        }
    }
}

pub(crate) fn with_commas(number: u64) -> String {
    if number < 1000 {
        number.to_string()
    } else {
        format!("{},{:03}", with_commas(number / 1000), number % 1000)
    }
}

/// The outcome of one run.
pub(crate) type Sample = Vec<(Metric, f64)>;

/// The median of several runs.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Figure {
    pub value: f64,
    /// The distance from the lowest run to the highest as a share of the median, if there were several.
    pub spread: Option<f64>,
}

/// Everything that was measured on one broker, by workload.
#[derive(Debug, Default)]
pub(crate) struct Figures {
    runs: BTreeMap<(&'static str, Metric), Vec<f64>>,
    pub failed: BTreeSet<&'static str>,
}

impl Figures {
    pub(crate) fn add(&mut self, workload: &'static str, sample: Sample) {
        for (metric, value) in sample {
            self.runs.entry((workload, metric)).or_default().push(value);
        }
    }

    pub(crate) fn get(&self, workload: &'static str, metric: Metric) -> Option<Figure> {
        let mut runs = self.runs.get(&(workload, metric))?.clone();
        runs.sort_by(f64::total_cmp);
        let last = runs.len() - 1;
        let value = runs[last / 2].midpoint(runs[runs.len() / 2]);
        Some(Figure { value, spread: (last > 0).then(|| (runs[last] - runs[0]) / value) })
    }
}
