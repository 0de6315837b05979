//! Splits an expression into tokens, one at a time, so that text the parser never reaches is never judged.

use super::{Cause, Refusal};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Name,
    Text,
    Integer,
    Decimal,
    Not,
    And,
    Or,
    Between,
    In,
    Is,
    True,
    False,
    Null,
    Contains,
    StartsWith,
    EndsWith,
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
    Plus,
    Minus,
    Open,
    Close,
    Comma,
    End,
}

const KEYWORDS: [(&str, Kind); 12] = [
    ("NOT", Kind::Not),
    ("AND", Kind::And),
    ("OR", Kind::Or),
    ("BETWEEN", Kind::Between),
    ("IN", Kind::In),
    ("IS", Kind::Is),
    ("TRUE", Kind::True),
    ("FALSE", Kind::False),
    ("NULL", Kind::Null),
    ("CONTAINS", Kind::Contains),
    ("STARTSWITH", Kind::StartsWith),
    ("ENDSWITH", Kind::EndsWith),
];

#[derive(Debug, Clone, Copy)]
pub(super) struct Token<'a> {
    pub(super) kind: Kind,
    pub(super) text: &'a str,
    pub(super) offset: usize,
}

pub(super) struct Lexer<'a> {
    source: &'a str,
    offset: usize,
    last_line_end: Option<usize>,
}

impl<'a> Lexer<'a> {
    pub(super) fn new(source: &'a str) -> Self {
        Self { source, offset: 0, last_line_end: source.rfind(['\n', '\r']) }
    }

    pub(super) fn next_token(&mut self) -> Result<Token<'a>, Refusal> {
        self.skip_blanks()?;
        let (offset, rest) = (self.offset, &self.source[self.offset..]);
        let (kind, len) = match rest.as_bytes() {
            [] => (Kind::End, 0),
            [b'<', b'>', ..] => (Kind::NotEqual, 2),
            [b'<', b'=', ..] => (Kind::AtMost, 2),
            [b'>', b'=', ..] => (Kind::AtLeast, 2),
            [b'<', ..] => (Kind::Less, 1),
            [b'>', ..] => (Kind::Greater, 1),
            [b'=', ..] => (Kind::Equal, 1),
            [b'+', ..] => (Kind::Plus, 1),
            [b'-', ..] => (Kind::Minus, 1),
            [b'(', ..] => (Kind::Open, 1),
            [b')', ..] => (Kind::Close, 1),
            [b',', ..] => (Kind::Comma, 1),
            [b'\'', ..] => (Kind::Text, text_len(rest).ok_or(Cause::Unclosed("string").at(offset))?),
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => number(rest.as_bytes()),
            [b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'$', ..] => word(rest),
            _ => return Err(Cause::Character(rest.chars().next().unwrap_or_default()).at(offset)),
        };
        self.offset += len;
        Ok(Token { kind, text: &rest[..len], offset })
    }

    fn skip_blanks(&mut self) -> Result<(), Refusal> {
        loop {
            let rest = &self.source[self.offset..];
            self.offset += match rest.as_bytes() {
                [b' ' | b'\t' | b'\n' | b'\r' | b'\x0c', ..] => 1,
                // Without a line end after it, `--` is two minus signs.
                [b'-', b'-', ..] if self.last_line_end > Some(self.offset) => {
                    rest.find(['\n', '\r']).unwrap_or(rest.len())
                }
                [b'/', b'*', ..] => {
                    rest[2..].find("*/").ok_or(Cause::Unclosed("comment").at(self.offset))? + 4
                }
                _ => return Ok(()),
            };
        }
    }
}

fn word(rest: &str) -> (Kind, usize) {
    let len = rest.bytes().take_while(|&byte| byte.is_ascii_alphanumeric() || b"_$".contains(&byte)).count();
    let keyword = KEYWORDS.iter().find(|(keyword, _)| keyword.eq_ignore_ascii_case(&rest[..len]));
    (keyword.map_or(Kind::Name, |&(_, kind)| kind), len)
}

/// The length of the longest string literal at the start, in which `''` stands for a quote.
fn text_len(rest: &str) -> Option<usize> {
    let mut len = 0;
    while let Some(inside) = rest[len..].strip_prefix('\'').and_then(|tail| tail.find('\'')) {
        len += inside + 2;
    }
    (len > 0).then_some(len)
}

fn number(rest: &[u8]) -> (Kind, usize) {
    let digits_end =
        |start: usize| start + rest[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let whole_end = digits_end(0);
    let fraction_end = if rest.get(whole_end) == Some(&b'.') { digits_end(whole_end + 1) } else { whole_end };
    let end = match rest[fraction_end..] {
        [b'e' | b'E', b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => {
            digits_end(fraction_end + 2)
        }
        _ => fraction_end,
    };
    if end > whole_end {
        (Kind::Decimal, end)
    } else if rest[0] == b'0' {
        // A leading zero is a number by itself: `007` is three tokens, and `0L` two.
        (Kind::Integer, 1)
    } else {
        (Kind::Integer, end + usize::from(matches!(rest.get(end), Some(b'l' | b'L'))))
    }
}
