//! The JSON of Java's fastjson library, in which the keys of a map need not be strings: `{0:"host:10911"}`
//! or `{{"queueId":0}:7}`.
//!
//! Only keys differ from the standard, so serde_json does the rest: reading quotes them first, and writing
//! leaves their quotes out.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::{io, mem};

use serde::de::{DeserializeOwned, Error as _};
use serde::ser::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::ser::{CharEscape, CompactFormatter, Formatter};

/// How the integer keys of a map are written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Keys {
    /// Standard JSON. Older Go clients read every such key as 0.
    Quoted,
    Bare,
    /// Bare, and the keys of an [`ObjectKeyed`] map are objects.
    Objects,
}

/// A map whose keys are flat objects. To serde, each key is a string that holds the object's JSON.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ObjectKeyed<K, V>(pub BTreeMap<K, V>);

/// Starts such a string when it is written, and is secret, so that no text of a user's is taken for one.
static OBJECT_KEY_MARK: LazyLock<String> = LazyLock::new(|| format!("{:x}", RandomState::new().hash_one(0)));

impl<K, V> Default for ObjectKeyed<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord, V> FromIterator<(K, V)> for ObjectKeyed<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        Self(entries.into_iter().collect())
    }
}

impl<K: Serialize, V: Serialize> Serialize for ObjectKeyed<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let key = |key: &K| serde_json::to_string(key).map(|json| format!("{}{json}", *OBJECT_KEY_MARK));
        let keys = self.0.keys().map(key).collect::<Result<Vec<_>, _>>().map_err(S::Error::custom)?;
        serializer.collect_map(keys.iter().zip(self.0.values()))
    }
}

impl<'de, K: DeserializeOwned + Ord, V: Deserialize<'de>> Deserialize<'de> for ObjectKeyed<K, V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let entries = BTreeMap::<String, V>::deserialize(deserializer)?.into_iter();
        entries
            .map(|(key, value)| Ok((serde_json::from_str(&key).map_err(D::Error::custom)?, value)))
            .collect()
    }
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
        Keys::Bare | Keys::Objects => {
            let formatter = BareKeys { objects: keys == Keys::Objects, ..BareKeys::default() };
            body.serialize(&mut serde_json::Serializer::with_formatter(&mut json, formatter))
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
            b'{' => {
                let Some(end) = end_of_flat_object(json, at) else { continue };
                if json[end..].trim_ascii_start().starts_with(b":") {
                    quoted.extend_from_slice(&json[copied..start]);
                    crate::frame::write_json_string(&json[start..end], &mut quoted);
                    (at, copied) = (end, end);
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

/// The position after the brace that closes the object in which `at` lies, unless another opens first.
fn end_of_flat_object(json: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at = match *json.get(at)? {
            b'{' => return None,
            b'}' => return Some(at + 1),
            b'"' => end_of_string(json, at + 1),
            _ => at + 1,
        };
    }
}

/// The position after the quote that closes the string in which `at` lies.
fn end_of_string(json: &[u8], mut at: usize) -> usize {
    while json.get(at).is_some_and(|&byte| byte != b'"') {
        at += if json[at] == b'\\' { 2 } else { 1 };
    }
    at + 1
}

/// Holds back each string's opening quote until its content shows that it is not a bare key.
#[derive(Default)]
struct BareKeys {
    objects: bool,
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
        (self.quote_held, self.in_bare_key) = (true, false);
        Ok(())
    }

    fn write_string_fragment<W: io::Write + ?Sized>(&mut self, out: &mut W, text: &str) -> io::Result<()> {
        // The object's first quote ends the fragment, so a real key's has nothing more.
        if self.objects && self.quote_held && text.strip_prefix(&*OBJECT_KEY_MARK) == Some("{") {
            (self.quote_held, self.in_bare_key) = (false, true);
            return out.write_all(b"{");
        }
        self.release_quote(out)?;
        out.write_all(text.as_bytes())
    }

    fn write_char_escape<W: io::Write + ?Sized>(
        &mut self,
        out: &mut W,
        escape: CharEscape,
    ) -> io::Result<()> {
        self.release_quote(out)?;
        match escape {
            CharEscape::Quote if self.in_bare_key => out.write_all(b"\""),
            CharEscape::ReverseSolidus if self.in_bare_key => out.write_all(b"\\"),
            escape => CompactFormatter.write_char_escape(out, escape),
        }
    }

    fn end_string<W: io::Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.release_quote(out)?;
        if self.in_bare_key { Ok(()) } else { out.write_all(b"\"") }
    }
}
