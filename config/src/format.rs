//! How each kind of value is written. Whatever a format shows, it parses back to the same value.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

/// What should have been written, in words that follow "expected".
pub(crate) type Expected = String;

pub(crate) trait Format {
    type Value;
    fn parse(&self, text: &str) -> Result<Self::Value, Expected>;
    fn show(&self, value: &Self::Value) -> String;
}

/// Names a habit from another file format. Java would take the text literally, which nobody means.
pub(crate) fn slip(text: &str) -> Option<&'static str> {
    if text.contains(char::REPLACEMENT_CHARACTER) {
        Some("the value is not UTF-8; save the file as UTF-8")
    } else if text.contains(" #") || text.contains("\t#") {
        Some("a comment needs a line of its own")
    } else if text.contains(char::is_control) {
        Some(r"the value holds a control character; write \\ for a backslash")
    } else if text.starts_with(['"', '\'', '“', '‘']) {
        Some("write the value without quotes")
    } else if text.contains("${") {
        Some("variables are not expanded; write the value itself")
    } else {
        None
    }
}

/// An empty value stands for "not set".
pub(crate) struct Optional<F>(pub(crate) F);

impl<F: Format> Format for Optional<F> {
    type Value = Option<F::Value>;

    fn parse(&self, text: &str) -> Result<Self::Value, Expected> {
        (!text.is_empty()).then(|| self.0.parse(text)).transpose()
    }

    fn show(&self, value: &Self::Value) -> String {
        value.as_ref().map(|value| self.0.show(value)).unwrap_or_default()
    }
}

/// One of a few words, in any letter case.
pub(crate) struct Choice<T: 'static>(pub(crate) &'static [(&'static str, T)]);

pub(crate) const FLAG: Choice<bool> = Choice(&[("true", true), ("false", false)]);

impl<T: Copy + PartialEq> Format for Choice<T> {
    type Value = T;

    fn parse(&self, text: &str) -> Result<T, Expected> {
        let found = self.0.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
        found.map(|&(_, value)| value).ok_or_else(|| join(self.0.iter().map(|(word, _)| word), " or "))
    }

    fn show(&self, value: &T) -> String {
        self.0.iter().find(|(_, choice)| choice == value).map_or("", |(word, _)| word).into()
    }
}

/// A whole number between two bounds, both included.
pub(crate) struct Number<T>(pub(crate) T, pub(crate) T);

pub(crate) const PERCENT: Number<u8> = Number(1, 100);

impl<T: FromStr + Display + PartialOrd> Format for Number<T> {
    type Value = T;

    fn parse(&self, text: &str) -> Result<T, Expected> {
        let Self(min, max) = self;
        let number = text.parse().ok().filter(|number| min <= number && number <= max);
        number.ok_or_else(|| format!("a whole number from {min} to {max}"))
    }

    fn show(&self, value: &T) -> String {
        value.to_string()
    }
}

/// A length of time, as a count of one unit.
pub(crate) struct Time {
    unit: &'static str,
    unit_ms: u64,
    count_min: u64,
}

pub(crate) const MILLIS: Time = Time { unit: "milliseconds", unit_ms: 1, count_min: 1 };
pub(crate) const SECONDS: Time = Time { unit: "seconds", unit_ms: 1000, count_min: 1 };
pub(crate) const HOURS: Time = Time { unit: "hours", unit_ms: 3_600_000, count_min: 1 };

/// Even in hours, this many can be added to a timestamp in `i64` milliseconds.
const COUNT_MAX: u64 = 999_999_999_999;

impl Time {
    pub(crate) const fn or_zero(self) -> Self {
        Self { count_min: 0, ..self }
    }
}

impl Format for Time {
    type Value = Duration;

    fn parse(&self, text: &str) -> Result<Duration, Expected> {
        let count = Number(self.count_min, COUNT_MAX).parse(text);
        let count = count.map_err(|expected| format!("{}, as {expected}", self.unit))?;
        Ok(Duration::from_millis(count * self.unit_ms))
    }

    fn show(&self, value: &Duration) -> String {
        (value.as_millis() / u128::from(self.unit_ms)).to_string()
    }
}

/// Seconds, where 0 turns the timeout off.
pub(crate) struct IdleSeconds;

/// Stands in for "no timeout", so that users of the value need no special case.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);

impl Format for IdleSeconds {
    type Value = Duration;

    fn parse(&self, text: &str) -> Result<Duration, Expected> {
        SECONDS.or_zero().parse(text).map(|time| if time.is_zero() { CENTURY } else { time })
    }

    fn show(&self, value: &Duration) -> String {
        SECONDS.show(if *value == CENTURY { &Duration::ZERO } else { value })
    }
}

pub(crate) struct Name;

impl Format for Name {
    type Value = String;

    fn parse(&self, text: &str) -> Result<String, Expected> {
        let valid = (1..=255).contains(&text.len());
        valid.then(|| text.into()).ok_or_else(|| "a name of 1 to 255 bytes".into())
    }

    fn show(&self, value: &String) -> String {
        value.clone()
    }
}

pub(crate) struct TopicName;

impl Format for TopicName {
    type Value = String;

    fn parse(&self, text: &str) -> Result<String, Expected> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "%|_-".contains(c);
        let valid = (1..=127).contains(&text.len()) && text.chars().all(allowed);
        valid.then(|| text.into()).ok_or_else(|| "a topic name: 1 to 127 letters, digits or %|_-".into())
    }

    fn show(&self, value: &String) -> String {
        value.clone()
    }
}

/// A path, which may start with `~`.
pub(crate) struct LocalPath;

pub(crate) fn in_home(path: &str) -> PathBuf {
    std::env::home_dir().unwrap_or_default().join(path)
}

impl Format for LocalPath {
    type Value = PathBuf;

    fn parse(&self, text: &str) -> Result<PathBuf, Expected> {
        match text.split_once('/').unwrap_or((text, "")) {
            _ if text.is_empty() => Err("a path".into()),
            ("~", rest) => Ok(in_home(rest.trim_start_matches('/'))),
            _ => Ok(text.into()),
        }
    }

    fn show(&self, value: &PathBuf) -> String {
        value.display().to_string()
    }
}

/// A path where Apache would also take a comma-separated list.
pub(crate) struct SinglePath;

impl Format for SinglePath {
    type Value = PathBuf;

    fn parse(&self, text: &str) -> Result<PathBuf, Expected> {
        if text.contains(',') {
            return Err(
                "one folder; to use several disks, join them in one volume or run a broker on each".into()
            );
        }
        LocalPath.parse(text)
    }

    fn show(&self, value: &PathBuf) -> String {
        LocalPath.show(value)
    }
}

/// Such as `04;16`.
pub(crate) struct HoursOfDay;

impl Format for HoursOfDay {
    type Value = Vec<u8>;

    fn parse(&self, text: &str) -> Result<Vec<u8>, Expected> {
        let hours: Option<Vec<u8>> = list_items(text).map(|hour| Number(0, 23).parse(hour).ok()).collect();
        hours
            .filter(|hours| !hours.is_empty())
            .ok_or_else(|| "hours from 00 to 23, such as 04 or 04;16".into())
    }

    fn show(&self, hours: &Vec<u8>) -> String {
        join(hours.iter().map(|hour| format!("{hour:02}")), ";")
    }
}

/// Such as `zone:east,team:orders`.
pub(crate) struct MetricLabels;

impl Format for MetricLabels {
    type Value = Vec<(String, String)>;

    fn parse(&self, text: &str) -> Result<Self::Value, Expected> {
        let is_name = |name: &str| {
            name.starts_with(|first: char| first.is_ascii_alphabetic())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        let label = |item: &str| {
            let (name, value) = item.split_once(':').filter(|(name, _)| is_name(name.trim()))?;
            Some((name.trim().to_owned(), value.trim().to_owned()))
        };
        let labels: Option<_> = text.split(',').filter(|item| !item.trim().is_empty()).map(label).collect();
        labels.ok_or_else(|| "labels such as zone:east,team:orders".into())
    }

    fn show(&self, labels: &Self::Value) -> String {
        join(labels.iter().map(|(name, value)| format!("{name}:{value}")), ",")
    }
}

/// Such as `1s 30m 2h 1d`.
pub(crate) struct DelayLevels;

const DELAY_UNIT_SECONDS: [(char, u64); 4] = [('d', 86_400), ('h', 3600), ('m', 60), ('s', 1)];

impl Format for DelayLevels {
    type Value = Vec<Duration>;

    fn parse(&self, text: &str) -> Result<Vec<Duration>, Expected> {
        let level = |word: &str| {
            DELAY_UNIT_SECONDS.iter().find_map(|&(unit, seconds)| {
                let count: u32 = word.strip_suffix(unit)?.parse().ok()?;
                Some(Duration::from_secs(u64::from(count) * seconds))
            })
        };
        let levels: Option<Vec<_>> = text.to_ascii_lowercase().split_whitespace().map(level).collect();
        let levels = levels.filter(|levels| !levels.is_empty());
        levels.ok_or_else(|| "delays in s, m, h or d with spaces between them, such as 1s 30m 2h".into())
    }

    fn show(&self, levels: &Vec<Duration>) -> String {
        let word = |level: &Duration| {
            let total = level.as_secs();
            let fits = |&(_, seconds): &(char, u64)| total >= seconds && total.is_multiple_of(seconds);
            let (unit, seconds) = DELAY_UNIT_SECONDS.into_iter().find(fits).unwrap_or(('s', 1));
            format!("{}{unit}", total / seconds)
        };
        join(levels.iter().map(word), " ")
    }
}

/// Apache separates with semicolons; a comma can only mean the same.
pub(crate) fn list_items(text: &str) -> impl Iterator<Item = &str> {
    text.split([';', ',']).map(str::trim).filter(|item| !item.is_empty())
}

fn join(items: impl Iterator<Item: Display>, separator: &str) -> String {
    items.map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}
