//! Recovery from a snapshot that is changed, with a checksum that holds.
#![no_main]

use apogee_fuzz::{Patch, Specimen};

libfuzzer_sys::fuzz_target!(|patches: Vec<Patch>| {
    let specimen = Specimen::fresh();
    specimen.patch_snapshot(&patches);
    let outcome = specimen.open_and_read();
    assert!(outcome.is_ok() || !patches.is_empty(), "the unchanged store gave {outcome:?}");
});
