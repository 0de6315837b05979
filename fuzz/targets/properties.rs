//! Message properties. Whatever a producer sent, what the broker adds must read back.
#![no_main]

use apogee_message::Properties;
use apogee_message::properties::{self, Labels};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let sent = Properties(bytes);
    let labels = Labels::of(sent);
    assert_eq!(labels.tag, sent.get(properties::TAGS));
    assert!(labels.keys().all(|key| !key.is_empty()));

    let mut stamped = bytes.to_vec();
    properties::push(&mut stamped, properties::CLUSTER, b"ours");
    assert!(Properties(&stamped).iter().eq(sent.iter().chain([(properties::CLUSTER, &b"ours"[..])])));

    let mut copy = Vec::new();
    sent.copy_without(&[], &mut copy);
    assert!(Properties(&copy).iter().eq(sent.iter()));
});
