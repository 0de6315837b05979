//! Records, as a client finds them in a pull's reply.
#![no_main]

use apogee_message::{Record, record};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let size = (bytes.len() as u32 + 8).to_be_bytes();
    for mut bytes in [bytes.to_vec(), [&size, &record::MAGIC.to_be_bytes(), bytes].concat()] {
        let mut rest = &bytes[..];
        if Record::decode_next(&mut rest).is_ok() && rest.is_empty() {
            let host = "[::1]:10911".parse().unwrap();
            record::set_store_host(&mut bytes, 0, host);
            assert_eq!(Record::decode(&bytes).unwrap().placement.store_host, host);
        }
    }
});
