//! Recovery from a log whose records are changed, with checksums that hold.
#![no_main]

use apogee_fuzz::{Patch, Specimen};

libfuzzer_sys::fuzz_target!(|patches: Vec<Patch>| {
    let specimen = Specimen::fresh();
    specimen.remove("snapshot");
    specimen.patch_log(&patches);
    let outcome = specimen.open_and_read();
    assert!(outcome.is_ok() || !patches.is_empty(), "the unchanged store gave {outcome:?}");
});
