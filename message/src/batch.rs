//! The body of a batch send: items of `size, 0, 0, flag, body, properties`, back to back.

use crate::{Cursor, Properties, Truncated};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Item<'a> {
    pub flag: i32,
    pub body: &'a [u8],
    pub properties: Properties<'a>,
}

/// The size field, two fields that are always zero, the flag and two lengths.
const FIXED_BYTES: usize = 22;

impl<'a> Item<'a> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let size = FIXED_BYTES + self.body.len() + self.properties.0.len();
        for field in [size as i32, 0, 0, self.flag, self.body.len() as i32] {
            out.extend_from_slice(&field.to_be_bytes());
        }
        out.extend_from_slice(self.body);
        out.extend_from_slice(&(self.properties.0.len() as u16).to_be_bytes());
        out.extend_from_slice(self.properties.0);
    }

    #[inline]
    fn decode(cursor: &mut Cursor<'a>) -> Result<Self, Truncated> {
        // Apache never reads the size field, so clients get away with a wrong one.
        cursor.take(12)?;
        Ok(Self {
            flag: cursor.i32()?,
            body: cursor.long_bytes()?,
            properties: Properties(cursor.short_bytes()?),
        })
    }
}

/// The items of `body`, ending after the first that is cut short.
pub fn items(body: &[u8]) -> impl Iterator<Item = Result<Item<'_>, Truncated>> {
    let mut cursor = Cursor(body);
    std::iter::from_fn(move || {
        (!cursor.0.is_empty()).then(|| Item::decode(&mut cursor).inspect_err(|_| cursor = Cursor(&[])))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_come_back_and_a_cut_one_is_an_error() {
        let item = Item { flag: -7, body: b"one", properties: Properties(b"TAGS\x01red\x02") };
        let mut body = Vec::new();
        item.encode(&mut body);
        let first = body.len();
        item.encode(&mut body);
        assert_eq!(items(&body).collect::<Vec<_>>(), [Ok(item), Ok(item)]);
        for len in first + 1..body.len() {
            assert_eq!(items(&body[..len]).collect::<Vec<_>>(), [Ok(item), Err(Truncated)]);
        }
    }
}
