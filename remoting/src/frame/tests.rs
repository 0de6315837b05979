use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::headers::{Pull, Send};

fn framed(encoding: u8, header: &[u8], body: &[u8]) -> Vec<u8> {
    let length = (4 + header.len() + body.len()) as u32;
    let header_length = u32::from(encoding) << 24 | header.len() as u32;
    [&length.to_be_bytes(), &header_length.to_be_bytes(), header, body].concat()
}

fn decode(mut bytes: Vec<u8>) -> Result<Frame<'static>, FrameError> {
    let mut decoder = Decoder::default();
    Ok(decoder.decode(&mut bytes)?.expect("a whole frame").0.into_owned())
}

fn fields_of(frame: &Frame<'_>) -> BTreeMap<String, String> {
    let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
    frame.fields().map(|(name, value)| (text(name), text(value))).collect()
}

impl WriteFields for BTreeMap<String, String> {
    fn write_fields(&self, writer: &mut FieldWriter<'_>) {
        self.iter().for_each(|(name, value)| writer.bytes(name.as_bytes(), value.as_bytes()));
    }
}

#[test]
fn reads_a_send_as_cpp_writes_it() {
    let header =
        b"{\"code\":10,\"extFields\":{\"batch\":\"1\",\"bornTimestamp\":\"17\",\"flag\":0,\"queueId\":-1,\
        \"producerGroup\":\"g\",\"properties\":\"TAGS\\u0001\xba\xec\\u0002\",\"sysFlag\":0,\"topic\":\"t\"},\
        \"flag\":0,\"language\":\"CPP\",\"opaque\":8,\"remark\":\"\",\"version\":63}\n";
    let frame = decode(framed(0, header, b"body")).unwrap();
    assert_eq!((frame.head.language, frame.head.opaque, &*frame.body), (Language::CPP, 8, &b"body"[..]));
    let send: Send<'_> = frame.header().unwrap();
    assert_eq!((send.topic, send.queue_id, send.batch, send.born_ms), ("t", -1, Some(true), 17));
    assert_eq!(send.properties, Some(&b"TAGS\x01\xba\xec\x02"[..]));
}

#[test]
fn unknown_members_nulls_and_surrogates_are_understood() {
    let header = br#" { "x" : [1, {"y": []}], "code": 1, "remark": null,
        "extFields": {"a": null, "b": "\ud83d\ude00\ud83d!\n\/", "c": true} } "#;
    let frame = decode(framed(0, header, b"")).unwrap();
    let expected = [("b", "😀?!\n/"), ("c", "true")].map(|(name, value)| (name.to_owned(), value.to_owned()));
    assert_eq!(fields_of(&frame), expected.into());
}

#[test]
fn versions_have_their_names() {
    assert_eq!([63, 273, 409, VERSION].map(version_name), ["V3", "V4_3_0", "V4_9_8", "V5_5_1"]);
}

#[test]
fn a_body_is_enclosed_whatever_the_gap_before_it() {
    let encode = |body: &[u8]| {
        let mut frame = Vec::new();
        Head::request(0, 7).encode(&mut frame, "", &(), body);
        frame
    };
    for gap_bytes in [0, encode(b"").len(), 500] {
        let mut out = [&b"before"[..], &vec![0; gap_bytes], b"body"].concat();
        Head::enclose(&mut out, 6..6 + gap_bytes, &mut encode(b""));
        assert_eq!(out, [&b"before"[..], &encode(b"body")].concat());
    }
}

#[test]
fn a_missing_or_bad_field_is_named() {
    let error =
        |header: &str| decode(framed(0, header.as_bytes(), b"")).unwrap().header::<Pull<'_>>().unwrap_err();
    assert_eq!(error(r#"{"extFields":{}}"#).to_string(), "the header field consumerGroup is missing");
    assert_eq!(
        error(r#"{"extFields":{"consumerGroup":"g","topic":"t","queueId":"x"}}"#).to_string(),
        r#"the header field queueId is "x", which is not a whole number in its range"#
    );
}

#[test]
fn malformed_frames_name_their_fault() {
    let deep = format!(r#"{{"x":{}"#, "[".repeat(100_000));
    let many = format!(r#"{{"extFields":{{{}"z":1}}}}"#, r#""a":1,"#.repeat(FIELDS_MAX));
    for (bytes, expected) in [
        (b"GET / HTTP/1.1\r\n".to_vec(), FrameError::TooLong(0x4745_5424)),
        (vec![0x16, 3, 1, 0], FrameError::Tls),
        (vec![0; 4], FrameError::HeaderLength),
        (vec![0, 0, 0, 4, 0, 0, 0, 1], FrameError::HeaderLength),
        (framed(7, b"{}", b""), FrameError::Encoding(7)),
        (framed(0, b"{\"code\":1", b""), FrameError::Json(9)),
        (framed(0, b"{}x", b""), FrameError::Json(2)),
        (framed(0, deep.as_bytes(), b""), FrameError::Json(21)),
        (framed(0, many.as_bytes(), b""), FrameError::TooManyFields),
        (framed(1, &[0; 15], b""), FrameError::Binary(Truncated)),
    ] {
        assert_eq!(decode(bytes).unwrap_err(), expected);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn frames_round_trip_and_wait_for_their_last_byte(
        (code, opaque, binary) in any::<(i16, i32, bool)>(),
        remark in "(?s).{0,20}",
        fields in prop::collection::btree_map("(?s).{0,9}", "(?s).{0,40}", 0..8),
        body in any::<Vec<u8>>(),
    ) {
        let encoding = if binary { Encoding::Binary } else { Encoding::Json };
        let head = Head { encoding, ..Head::request(code.into(), opaque) };
        let mut bytes = Vec::new();
        head.encode(&mut bytes, &remark, &fields, &body);
        let all_but_one = bytes.len() - 1;
        prop_assert!(Decoder::default().decode(&mut bytes[..all_but_one]).unwrap().is_none());
        if !binary {
            let json: serde_json::Value = serde_json::from_slice(&bytes[8..bytes.len() - body.len()]).unwrap();
            prop_assert_eq!(&json["extFields"], &serde_json::json!(fields));
        }
        let frame = decode(bytes).unwrap();
        prop_assert_eq!((frame.head, &*frame.remark(), &*frame.body), (head, &*remark, &*body));
        prop_assert_eq!(fields_of(&frame), fields);
    }

    #[test]
    fn json_headers_read_as_in_serde(fields in prop::collection::btree_map("(?s).{0,9}", "(?s).{0,40}", 0..8)) {
        let header = serde_json::to_vec_pretty(&serde_json::json!({"extFields": fields})).unwrap();
        prop_assert_eq!(fields_of(&decode(framed(0, &header, b"")).unwrap()), fields);
    }

    #[test]
    fn a_damaged_header_gives_an_error_or_readable_fields(at in 0..68usize, byte in any::<u8>(), cut in 0..69usize) {
        let mut header = br#"{"code":310,"extFields":{"i":"a\u0001\ud83d\ude00\\","e":3},"x":[{}]}"#.to_vec();
        header[at] = byte;
        for (encoding, header) in [(0, &header[..]), (0, &header[..cut]), (1, &header[..])] {
            if let Ok(frame) = decode(framed(encoding, header, b"")) {
                prop_assert!(frame.fields().map(|(name, value)| name.len() + value.len()).sum::<usize>() < header.len());
            }
        }
    }
}
