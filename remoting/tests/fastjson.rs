//! The JSON forms that name servers, brokers and clients exchange.

use std::collections::BTreeMap;

use apogee_remoting::bodies::fastjson::{self, Keys};
use apogee_remoting::bodies::{Registration, TopicRoute};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Mostly the characters that could be mistaken for structure.
const TEXT: &str = r#"[-0-9:,{}"\\ \n\x00é]{0,8}"#;

type Nested = BTreeMap<String, BTreeMap<i64, (String, i32)>>;

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn both_forms_read_back(
        body in btree_map(TEXT, btree_map(any::<i64>(), (TEXT, any::<i32>()), 0..4), 0..4),
    ) {
        for keys in [Keys::Bare, Keys::Quoted] {
            prop_assert_eq!(&fastjson::from_slice::<Nested>(&fastjson::to_vec(&body, keys)).unwrap(), &body);
        }
    }

    #[test]
    fn without_integer_keys_the_forms_are_the_same(body in btree_map(TEXT, (TEXT, any::<u64>()), 0..4)) {
        prop_assert_eq!(fastjson::to_vec(&body, Keys::Bare), serde_json::to_vec(&body).unwrap());
    }

    #[test]
    fn any_text_reads_as_standard_json_would_or_more_leniently(pieces in vec(TEXT, 0..3)) {
        let text = pieces.concat();
        let lenient = fastjson::from_slice::<serde_json::Value>(text.as_bytes());
        if let Ok(standard) = serde_json::from_str::<serde_json::Value>(&text) {
            prop_assert_eq!(lenient.unwrap(), standard);
        }
    }
}

#[test]
fn only_integer_keys_are_bare() {
    let body = BTreeMap::from([("7", BTreeMap::from([(-1, "0:1"), (0, "")]))]);
    assert_eq!(fastjson::to_vec(&body, Keys::Bare), br#"{"7":{-1:"0:1",0:""}}"#);
    assert_eq!(fastjson::to_vec(&body, Keys::Quoted), br#"{"7":{"-1":"0:1","0":""}}"#);
}

#[test]
fn white_space_may_surround_a_bare_key() {
    let body: BTreeMap<u64, u64> = fastjson::from_slice(b"{\n\t0 : 1,\n\t\"2\":3\n}\n").unwrap();
    assert_eq!(body, [(0, 1), (2, 3)].into());
}

#[test]
fn a_registration_may_hold_more_than_we_use() {
    let body = br#"{"filterServerList":[],"topicConfigSerializeWrapper":{
        "dataVersion":{"counter":3,"timestamp":4},
        "topicConfigTable":{"t":{"perm":6,"readQueueNums":-1,"topicName":"t","writeQueueNums":2}},
        "topicQueueMappingInfoMap":{"t":{"currIdMap":{0:0}}}}}"#;
    let Registration { table } = fastjson::from_slice(body).unwrap();
    assert_eq!((table.version.counter, table.version.time_ms), (3, 4));
    assert_eq!(
        table.topics,
        [TopicRoute { write_queue_count: 2, permission: 6, ..TopicRoute::withdrawn("t".into()) }]
    );
}
