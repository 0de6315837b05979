//! Damage to synced data, and going on without what it took.

use apogee_message::{Message, Position};
use apogee_store::*;

use crate::fake_disk::FakeDisk;
use crate::rig::*;

fn rig_in_memory() -> Rig {
    let options = Options { segment_bytes: 2048, ..Options::new("/store") };
    Rig::on(FakeDisk::new(0, 1 << 30).shared(), options)
}

#[test]
fn a_message_is_reported_and_set_aside_with_its_offset() {
    for (damaged, has_snapshot) in [(0, false), (1, false), (2, false), (0, true), (1, true), (2, true)] {
        let (mut rig, mut bodies) = (Rig::new(), ["a", "b", "c"]);
        let stored = bodies.map(|body| rig.put(&labelled(body, "KEYS\x01k\x02"), Role::Queued).unwrap());
        let position = stored[damaged].position;
        if has_snapshot {
            rig.checkpoint()
        } else {
            rig.mark_synced().unwrap()
        }
        let file = rig.flip(position + 88);
        let report = rig.set_aside();
        assert_eq!((&report.findings[0].path, report.findings[0].offset), (&file, position.0));
        let offsets = damaged as u64..damaged as u64 + 1;
        assert_eq!(report.lost, [LostMessages { topic: TOPIC.into(), queue_id: 0, offsets }]);
        assert_eq!(rig.files("cut").len(), 1);
        assert_eq!(rig.send("d").queue_offset, 3);
        bodies[damaged] = SET_ASIDE;
        let is_served = |rig: &Rig| {
            assert_eq!(rig.bodies(), [&bodies[..], &["d"]].concat());
            assert_eq!(rig.find("k").len(), 2);
            assert_eq!(rig.offset_at_time(rig.key(), 0, Wait::IfNeeded).unwrap(), 0);
        };
        rig.in_every_form(is_served);
        rig.files("index").iter().for_each(|file| rig.disk.remove(file).unwrap());
        rig.reopen();
        is_served(&rig);
    }
}

/// Whatever one record is lost, be it a topic's creation, a checkpoint, a timer or a blank, the others are served.
#[test]
fn any_record_can_be_set_aside() {
    for at in (0..).step_by(19).map(Position) {
        let mut rig = rig_in_memory();
        rig.apply(set_topic("other", 1));
        let other = rig.lock().topic("other").unwrap().key(0);
        for round in 0..3 {
            rig.put(&Message { topic: "other", ..message("other") }, Role::Queued).unwrap();
            rig.send_many(2);
            rig.send_timer(&format!("late {round}"), 9000);
            rig.send_timer(&format!("soon {round}"), 2000);
            rig.lock().checkpoint(1000).unwrap();
        }
        rig.release_at(2000);
        rig.apply(Change::SetOffsets { group: GROUP.into(), offsets: vec![(other, 1)] });
        rig.mark_synced().unwrap();
        if at >= rig.visible() {
            break;
        }
        let before = rig.bodies();
        rig.flip(at);
        rig.set_aside();
        let after = rig.bodies();
        assert!(
            before.iter().zip(&after).all(|(before, after)| before == after || after == SET_ASIDE),
            "{at}"
        );
        assert!(after.iter().filter(|body| *body != SET_ASIDE).count() + 1 >= before.len(), "{at}");
        let key = rig.key();
        assert!(rig.lock().group(GROUP).is_none_or(|group| !group.offsets.contains_key(&key)), "{at}");
        rig.release_at(9000);
        let count = |start| rig.bodies().iter().filter(|body| body.starts_with(start)).count();
        assert!(count("soon") == 3 && (2..=3).contains(&count("late")), "{at}: {:?}", rig.bodies());
    }
}

#[test]
fn a_damaged_timer_or_half_message_is_saved_and_holds_up_nothing() {
    let mut rig = Rig::new();
    let damaged = [rig.send_timer("soon", 2000), rig.send_timer("late", 9000), rig.send_half("half")];
    rig.send_timer("whole", 2000);
    damaged.into_iter().for_each(|position| drop(rig.flip(position + 90)));
    rig.send_many(30);
    rig.release_at(2000);
    rig.expire_all();
    assert_eq!((rig.status().given_up_count, rig.files("cut").len()), (3, 3));
    rig.reopen();
    assert_eq!(rig.bodies().last().unwrap(), "whole");
    assert_eq!(rig.lock().pending_timer_count(), 0);
    assert!(rig.lock().transactions().is_empty());
}
