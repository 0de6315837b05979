//! The binary header: `i16 code, u8 language, i16 version, i32 opaque, i32 flag, i32 n + remark, i32 n + fields`,
//! where a field is `i16 n + name, i32 n + value`.

use apogee_message::Cursor;

use super::{Encoding, FrameError, Head, Language, Span, Spans};

pub(super) fn decode(header: &[u8], spans: &mut Spans) -> Result<Head, FrameError> {
    let span = |part: &[u8]| {
        let start = part.as_ptr().addr() - header.as_ptr().addr();
        Span::new(start, start + part.len())
    };
    let mut cursor = Cursor(header);
    let head = Head {
        code: (cursor.u16()? as i16).into(),
        language: Language(cursor.u8()?),
        version: cursor.u16()?.into(),
        opaque: cursor.i32()?,
        flag: cursor.i32()?,
        encoding: Encoding::Binary,
    };
    spans.remark = span(cursor.long_bytes()?);
    let mut fields = Cursor(cursor.long_bytes()?);
    while !fields.0.is_empty() {
        spans.push_field(span(fields.short_bytes()?), span(fields.long_bytes()?))?;
    }
    Ok(head)
}

#[inline]
pub(super) fn encode(head: &Head, remark: &str, write_fields: impl FnOnce(&mut Vec<u8>), out: &mut Vec<u8>) {
    out.extend_from_slice(&(head.code as i16).to_be_bytes());
    out.push(head.language.0);
    out.extend_from_slice(&(head.version as i16).to_be_bytes());
    out.extend_from_slice(&head.opaque.to_be_bytes());
    out.extend_from_slice(&head.flag.to_be_bytes());
    out.extend_from_slice(&(remark.len() as u32).to_be_bytes());
    out.extend_from_slice(remark.as_bytes());
    out.extend_from_slice(&[0; 4]);
    let start = out.len();
    write_fields(out);
    let field_bytes = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&field_bytes.to_be_bytes());
}
