//! Numbers, and reading them from a property's text exactly as Java's `valueOf` methods do.

use std::cmp::Ordering;

#[derive(Debug, Clone, Copy)]
pub(super) enum Number {
    /// Kept apart from `Long`, because a property is read in the type of the number that it meets.
    Int(i32),
    Long(i64),
    Double(f64),
}

impl Number {
    /// Cannot overflow, since literals have no sign.
    pub(super) fn negated(self) -> Self {
        match self {
            Self::Int(value) => Self::Int(-value),
            Self::Long(value) => Self::Long(-value),
            Self::Double(value) => Self::Double(-value),
        }
    }

    /// Reads `text` as a number of the same type as this one.
    pub(super) fn parse_alike(self, text: &str) -> Option<Self> {
        match self {
            Self::Int(_) => parse_long(text)?.try_into().ok().map(Self::Int),
            Self::Long(_) => parse_long(text).map(Self::Long),
            Self::Double(_) => parse_double(text).map(Self::Double),
        }
    }

    /// As in Java, -0.0 is below 0.0, and NaN is above everything else.
    pub(super) fn compare(self, other: Self) -> Ordering {
        match (self.as_long(), other.as_long()) {
            (Some(left), Some(right)) => left.cmp(&right),
            _ => self.as_double().total_cmp(&other.as_double()),
        }
    }

    fn as_long(self) -> Option<i64> {
        match self {
            Self::Int(value) => Some(value.into()),
            Self::Long(value) => Some(value),
            Self::Double(_) => None,
        }
    }

    fn as_double(self) -> f64 {
        match self {
            Self::Int(value) => value.into(),
            Self::Long(value) => value as f64,
            Self::Double(value) => value,
        }
    }
}

/// Returns 1 or -1, and the rest.
fn split_sign(text: &str) -> (i64, &str) {
    match text.strip_prefix('-') {
        Some(rest) => (-1, rest),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    }
}

fn parse_long(text: &str) -> Option<i64> {
    let (sign, digits) = split_sign(text);
    if digits.is_empty() {
        return None;
    }
    digits.chars().try_fold(0_i64, |value, c| value.checked_mul(10)?.checked_add(sign * digit(c)?))
}

/// The zero of each script in Unicode's basic plane. Java reads integers in all of them.
const ZEROS: [u32; 37] = [
    0x30, 0x660, 0x6F0, 0x7C0, 0x966, 0x9E6, 0xA66, 0xAE6, 0xB66, 0xBE6, 0xC66, 0xCE6, 0xD66, 0xDE6, 0xE50,
    0xED0, 0xF20, 0x1040, 0x1090, 0x17E0, 0x1810, 0x1946, 0x19D0, 0x1A80, 0x1A90, 0x1B50, 0x1BB0, 0x1C40,
    0x1C50, 0xA620, 0xA8D0, 0xA900, 0xA9D0, 0xA9F0, 0xAA50, 0xABF0, 0xFF10,
];

fn digit(c: char) -> Option<i64> {
    let mut distances = ZEROS.iter().map_while(|&zero| u32::from(c).checked_sub(zero));
    distances.find(|&distance| distance < 10).map(i64::from)
}

/// Unlike an integer, a double may have blanks around it and `f` or `d` after it.
pub(super) fn parse_double(text: &str) -> Option<f64> {
    let (sign, unsigned) = split_sign(text.trim_matches(|c| c <= ' '));
    let digits = unsigned.strip_suffix(['f', 'F', 'd', 'D']).unwrap_or(unsigned);
    let magnitude = match digits.as_bytes() {
        _ if unsigned == "NaN" => return Some(f64::NAN.abs()),
        _ if unsigned == "Infinity" => f64::INFINITY,
        [b'0', b'x' | b'X', ..] => parse_hexadecimal(&digits[2..])?,
        [b'0'..=b'9' | b'.', ..] => digits.parse().ok()?,
        _ => return None,
    };
    Some(if sign < 0 { -magnitude } else { magnitude })
}

/// Reads `1.8p3`, which is 0x1.8 times 2³.
fn parse_hexadecimal(text: &str) -> Option<f64> {
    let (digits, power) = text.split_once(['p', 'P'])?;
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let (power_sign, power) = split_sign(power);
    if whole.len() + fraction.len() == 0 || power.is_empty() || !power.bytes().all(|b| b.is_ascii_digit()) {
        return None;
    }
    let mut exponent = power_sign * i64::from(power.parse().unwrap_or(u32::MAX)) - 4 * fraction.len() as i64;
    let mut mantissa = 0_u64;
    for c in whole.chars().chain(fraction.chars()) {
        let digit = u64::from(c.to_digit(16)?);
        if mantissa >> 60 == 0 {
            mantissa = mantissa << 4 | digit;
        } else {
            // Digits beyond a double's precision matter only in that they break a tie in rounding.
            mantissa |= u64::from(digit != 0);
            exponent += 4;
        }
    }
    Some(scale(mantissa, exponent))
}

/// `mantissa` times two to the `exponent`, rounded once, to even.
fn scale(mantissa: u64, exponent: i64) -> f64 {
    const EXPONENT_MIN: i64 = -1074;
    let excess_bits = i64::from(u64::BITS - mantissa.leading_zeros()) - i64::from(f64::MANTISSA_DIGITS);
    let dropped_bits = excess_bits.max(EXPONENT_MIN - exponent).clamp(0, 65);
    let (wide, unit) = (u128::from(mantissa), 1_u128 << dropped_bits);
    let rounds_up = 2 * (wide % unit) + wide / unit % 2 > unit;
    let rounded = (wide / unit + u128::from(rounds_up)) as f64;
    // In two steps, so that each factor is itself a normal double.
    let exponent = (exponent + dropped_bits).clamp(EXPONENT_MIN, 1100);
    let power_of_two = |exponent: i64| f64::from_bits(((exponent + 1023) as u64) << 52);
    rounded * power_of_two(exponent / 2) * power_of_two(exponent - exponent / 2)
}
