//! The body of a batch send.
#![no_main]

use apogee_message::batch;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let mut encoded = Vec::new();
    batch::items(body).flatten().for_each(|item| item.encode(&mut encoded));
    assert!(encoded.len() <= body.len());
    assert!(batch::items(&encoded).eq(batch::items(body).filter(Result::is_ok)));
});
