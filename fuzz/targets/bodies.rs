//! JSON bodies, with fastjson's bare keys.
#![no_main]

use apogee_remoting::bodies::fastjson::{self, Keys};
use apogee_remoting::bodies::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

fn check<Body: Serialize + DeserializeOwned>(json: &[u8]) {
    let Ok(body) = fastjson::from_slice::<Body>(json) else { return };
    for keys in [Keys::Bare, Keys::Quoted] {
        fastjson::from_slice::<Body>(&fastjson::to_vec(&body, keys)).unwrap();
    }
}

libfuzzer_sys::fuzz_target!(|json: &[u8]| {
    check::<Heartbeat>(json);
    check::<CheckSubscription>(json);
    check::<LockQueues>(json);
    check::<GroupSettings>(json);
    check::<Registration>(json);
    check::<Route>(json);
    check::<ClusterInfo>(json);
    check::<KvTable>(json);
});
