//! The JSON of Java's fastjson library, in which the keys of a map need not be strings: `{0:"host:10911"}`.
//!
//! Only keys differ from the standard, so serde_json does the rest: reading quotes them first, and writing
//! leaves their quotes out.

use std::borrow::Cow;
use std::{io, mem};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::ser::{CompactFormatter, Formatter};

/// How the integer keys of a map are written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Keys {
    /// Standard JSON. Older Go clients read every such key as 0.
    Quoted,
    Bare,
}

/// Reads a body whose keys have either form.
pub fn from_slice<T: DeserializeOwned>(json: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(&quote_keys(json))
}

/// Writes a body without any white space, which Go's hand-written parsers would take for data.
///
/// # Panics
/// If `body` has a map whose keys are neither strings nor integers.
pub fn to_vec(body: &impl Serialize, keys: Keys) -> Vec<u8> {
    let mut json = Vec::with_capacity(256);
    match keys {
        Keys::Quoted => serde_json::to_writer(&mut json, body),
        Keys::Bare => {
            body.serialize(&mut serde_json::Serializer::with_formatter(&mut json, BareKeys::default()))
        }
    }
    .expect("a body's maps have strings or integers as keys");
    json
}

fn quote_keys(json: &[u8]) -> Cow<'_, [u8]> {
    let mut quoted = Vec::new();
    let (mut copied, mut at) = (0, 0);
    while let Some(&byte) = json.get(at) {
        let start = at;
        at += 1;
        match byte {
            b'"' => at = end_of_string(json, at),
            b'-' | b'0'..=b'9' => {
                at += json[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
                if json[at..].trim_ascii_start().starts_with(b":") {
                    quoted
                        .extend([&json[copied..start], b"\"", &json[start..at], b"\""].into_iter().flatten());
                    copied = at;
                }
            }
            _ => {}
        }
    }
    if quoted.is_empty() {
        return Cow::Borrowed(json);
    }
    quoted.extend_from_slice(&json[copied..]);
    Cow::Owned(quoted)
}

/// The position after the quote that closes the string in which `at` lies.
fn end_of_string(json: &[u8], mut at: usize) -> usize {
    while json.get(at).is_some_and(|&byte| byte != b'"') {
        at += if json[at] == b'\\' { 2 } else { 1 };
    }
    at + 1
}

/// Holds back each string's opening quote until its content shows that it is not an integer key.
#[derive(Default)]
struct BareKeys {
    quote_held: bool,
    in_bare_key: bool,
}

impl BareKeys {
    fn release_quote<W: io::Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        if mem::take(&mut self.quote_held) { out.write_all(b"\"") } else { Ok(()) }
    }
}

macro_rules! bare_integers {
    ($($method:ident: $integer:ty),*) => {$(
        fn $method<W: io::Write + ?Sized>(&mut self, out: &mut W, value: $integer) -> io::Result<()> {
            self.in_bare_key = mem::take(&mut self.quote_held);
            CompactFormatter.$method(out, value)
        }
    )*};
}

impl Formatter for BareKeys {
    bare_integers!(write_i32: i32, write_i64: i64, write_u32: u32, write_u64: u64);

    fn begin_string<W: io::Write + ?Sized>(&mut self, _: &mut W) -> io::Result<()> {
        *self = Self { quote_held: true, in_bare_key: false };
        Ok(())
    }

    fn write_string_fragment<W: io::Write + ?Sized>(&mut self, out: &mut W, text: &str) -> io::Result<()> {
        self.release_quote(out)?;
        out.write_all(text.as_bytes())
    }

    fn write_char_escape<W: io::Write + ?Sized>(
        &mut self,
        out: &mut W,
        escape: serde_json::ser::CharEscape,
    ) -> io::Result<()> {
        self.release_quote(out)?;
        CompactFormatter.write_char_escape(out, escape)
    }

    fn end_string<W: io::Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.release_quote(out)?;
        if self.in_bare_key { Ok(()) } else { out.write_all(b"\"") }
    }
}
