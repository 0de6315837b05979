//! Tag and SQL92 filters. The first line is a property's value, and the rest is the expression.
#![no_main]

use apogee_message::sql::SqlFilter;
use apogee_message::{TagFilter, tag_hash};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (value, expression) = text.split_once('\n').unwrap_or(("1", text));
    let (tags, tag) = (TagFilter::parse(expression), Some(value.as_bytes()));
    assert!(!tags.matches(tag) || tags.may_match(tag_hash(tag)), "the index would hide a match");

    match SqlFilter::parse(expression) {
        Ok(sql) => drop(sql.matches(|name| (name != "b").then_some(value))),
        Err(error) => assert!(!error.to_string().is_empty()),
    }
});
