//! Times as people type and read them. One that could mean two instants is refused.

use std::str::FromStr;
use std::time::Duration;

use jiff::civil::DateTime;
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::{Disambiguation, TimeZone};
use jiff::{SignedDuration, Span, Timestamp, Zoned};

const FORMS: &str = "expected now, '10m ago', '2027-01-31 14:30', 2027-01-31T14:30:00+08:00, \
                     2027-01-31#14:30:00:000 or milliseconds since 1970";
/// Fewer digits are milliseconds in the early 1970s, and far more likely seconds or a date.
const EPOCH_MS_DIGITS: usize = 13;

/// Milliseconds since 1970.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TimeMs(pub(crate) u64);

impl FromStr for TimeMs {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let time_ms = parse(text.trim(), &Zoned::now())?.as_millisecond();
        time_ms.try_into().map(Self).map_err(|_| "that is before 1970".to_owned())
    }
}

fn parse(text: &str, now: &Zoned) -> Result<Timestamp, String> {
    if text.eq_ignore_ascii_case("now") {
        return Ok(now.timestamp());
    }
    if let Ok(number) = text.parse::<i64>() {
        if number != 0 && text.len() != EPOCH_MS_DIGITS {
            return Err(format!(
                "a number counts milliseconds since 1970, and has {EPOCH_MS_DIGITS} digits or is 0"
            ));
        }
        return Timestamp::from_millisecond(number).map_err(|error| error.to_string());
    }
    if let Some(span) = text.strip_prefix("in ").or(Some(text).filter(|text| text.ends_with("ago"))) {
        let span: Span = span.parse().map_err(|_| FORMS)?;
        return now
            .checked_add(span)
            .map(|time| time.timestamp())
            .map_err(|_| "that is too far away".to_owned());
    }
    if let Ok(instant) = text.parse() {
        return Ok(instant);
    }
    if text.ends_with(']') {
        let zoned = DateTimeParser::new().disambiguation(Disambiguation::Reject).parse_zoned(text);
        return zoned.map(|time| time.timestamp()).map_err(|error| error.to_string());
    }
    match from_apache_form(text).as_deref().unwrap_or(text).parse::<DateTime>() {
        Ok(local) => now.time_zone().to_ambiguous_timestamp(local).unambiguous().map_err(|_| {
            "the clocks change then, so that time occurs twice or never; add an offset such as +01:00"
                .to_owned()
        }),
        Err(_) if text.parse::<Span>().is_ok() => Err(format!("write '{text} ago' or 'in {text}'")),
        Err(_) => Err(FORMS.to_owned()),
    }
}

/// Rewrites `yyyy-MM-dd#HH:mm:ss:SSS` in the ISO form.
fn from_apache_form(text: &str) -> Option<String> {
    let (date, time) = text.split_once('#')?;
    match time.split(':').collect::<Vec<_>>()[..] {
        [hour, minute, second, milli] => Some(format!(
            "{date}T{hour}:{minute}:{second}.{:03}",
            milli.parse::<u16>().ok().filter(|&milli| milli < 1000)?
        )),
        _ => Some(format!("{date}T{time}")),
    }
}

pub(crate) fn parse_span(text: &str) -> Result<Duration, &'static str> {
    let span = text.parse::<SignedDuration>().ok().filter(SignedDuration::is_positive);
    span.map(SignedDuration::unsigned_abs).ok_or("expected a span with its unit, such as 500ms, 10s or 2m")
}

/// In the local zone, and in a form that [`TimeMs`] reads.
pub(crate) fn show(time_ms: impl TryInto<i64>) -> String {
    match time_ms.try_into().ok().and_then(|time_ms| Timestamp::from_millisecond(time_ms).ok()) {
        Some(time) => time.to_zoned(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S%.3f").to_string(),
        None => "?".to_owned(),
    }
}

/// How long ago that was, in its two largest units.
pub(crate) fn age(time_ms: i64) -> String {
    let seconds = Timestamp::now().as_millisecond().saturating_sub(time_ms).max(0) / 1000;
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86_400);
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => format!("{minutes}m {}s", seconds % 60),
        3600..86_400 => format!("{hours}h {}m", minutes % 60),
        _ => format!("{days}d {}h", hours % 24),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<String, String> {
        let central_europe = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let now = "2027-01-31T12:00:00Z".parse::<Timestamp>().unwrap().to_zoned(central_europe);
        parse(text, &now).map(|time| time.to_string())
    }

    #[test]
    fn every_form_is_read() {
        for (text, instant) in [
            ("now", "2027-01-31T12:00:00Z"),
            ("10m ago", "2027-01-31T11:50:00Z"),
            ("1 day 2 hours ago", "2027-01-30T10:00:00Z"),
            ("in 30s", "2027-01-31T12:00:30Z"),
            ("2027-01-02#03:04:05:006", "2027-01-02T02:04:05.006Z"),
            ("2027-01-02#03:04:05", "2027-01-02T02:04:05Z"),
            ("2027-07-02 03:04", "2027-07-02T01:04:00Z"),
            ("2027-01-02", "2027-01-01T23:00:00Z"),
            ("2027-01-02T03:04:05+08:00", "2027-01-01T19:04:05Z"),
            ("1800000000123", "2027-01-15T08:00:00.123Z"),
            ("0", "1970-01-01T00:00:00Z"),
        ] {
            assert_eq!(read(text).as_deref(), Ok(instant), "{text}");
        }
    }

    #[test]
    fn nothing_is_guessed() {
        for (text, hint) in [
            ("1800000000", "13 digits"),
            ("20270102", "13 digits"),
            ("10m", "'10m ago'"),
            ("2027-10-31 02:30", "twice or never"),
            ("2027-03-28 02:30", "twice or never"),
            ("01/02/2027", "expected"),
            ("2027-02-30", "expected"),
        ] {
            assert!(read(text).unwrap_err().contains(hint), "{text}: {:?}", read(text));
        }
    }
}
