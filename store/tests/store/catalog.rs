//! Topics, groups and offsets.

use apogee_store::*;

use crate::rig::*;

fn stored_offset(rig: &Rig) -> Option<u64> {
    let key = rig.key();
    rig.lock().group(GROUP).unwrap().offsets.get(&key).copied()
}

#[test]
fn a_topic_that_is_created_again_shares_nothing_with_its_namesake() {
    let mut rig = Rig::new();
    let old_key = rig.key();
    rig.put(&labelled("old", "KEYS\x01k\x02"), Role::Queued).unwrap();
    rig.send_timer("old timer", 2000);
    assert!(rig.lock().commit_offset(GROUP, old_key, 1));
    rig.apply(Change::DeleteTopic { name: TOPIC.into() });
    rig.apply(set_topic(TOPIC, 4));
    rig.lock().log_offsets(1000).unwrap();
    assert_eq!(rig.send("new").queue_offset, 0);
    rig.release_at(2000);
    rig.in_every_form(|rig| {
        assert_eq!(rig.bodies(), ["new"]);
        assert!(rig.find("k").is_empty());
        assert_eq!(stored_offset(rig), None);
        assert_eq!(rig.lock().queue(old_key), None);
        assert_eq!(rig.lock().pending_timer_count(), 0);
    });
}

#[test]
fn an_offset_lasts_once_it_is_logged_and_is_never_past_the_end() {
    let mut rig = Rig::new();
    let key = rig.key();
    rig.send_many(5);
    assert!(!rig.lock().commit_offset(GROUP, key, 6));
    assert!(!rig.lock().commit_offset("unknown", key, 1));
    assert!(rig.lock().commit_offset(GROUP, key, 3));
    rig.lock().log_offsets(1000).unwrap();
    rig.flush().unwrap();
    rig.in_every_form(|rig| assert_eq!(stored_offset(rig), Some(3)));
}

#[test]
fn topics_groups_and_offsets_outlast_the_segments_that_held_them() {
    let mut rig = Rig::new();
    let key = rig.key();
    rig.send_many(50);
    rig.apply(Change::SetOffsets { group: GROUP.into(), offsets: vec![(key, 20)] });
    rig.apply(Change::SetHolder { group: GROUP.into(), queues: vec![key], client_id: Some("c".into()) });
    rig.send(&"x".repeat(5000));
    rig.apply(set_topic("other", 1));
    rig.expire_all();
    assert_eq!(rig.files("commitlog").len(), 1);
    assert!(rig.files("index").is_empty());
    rig.in_every_form(|rig| {
        assert_eq!((rig.queue().min_offset, rig.queue().max_offset), (51, 51));
        assert_eq!(stored_offset(rig), Some(20));
        assert_eq!(&*rig.lock().group(GROUP).unwrap().holders[&key], "c");
        assert!(matches!(rig.store_time_ms(key, 3, Wait::IfNeeded), Err(StoreError::Gone)));
    });
    assert_eq!(rig.send("next").queue_offset, 51);
}
