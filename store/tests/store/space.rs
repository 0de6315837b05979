//! Retention and a full disk.

use std::task::{Context, Waker};
use std::time::Duration;

use apogee_store::disk::Space;
use apogee_store::*;

use crate::fake_disk::FakeDisk;
use crate::rig::*;

const HOUR_MS: u64 = 3_600_000;

fn retention() -> Retention {
    Retention {
        keep: Duration::from_millis(72 * HOUR_MS),
        delete_hours: vec![4],
        disk_used_ratio_max: 75,
        disk_clean_forcibly_ratio: 85,
        disk_warning_ratio: 90,
        clean_forcibly: false,
    }
}

/// Default segments of 1 GiB on a volume of 16 MiB.
fn small_volume() -> (FakeDisk, Rig) {
    let disk = FakeDisk::new(0, 16 << 20);
    let rig = Rig::on(disk.shared(), Options::new("/store"));
    rig.set_retention(retention());
    (disk, rig)
}

fn send_until_refused(rig: &Rig) -> String {
    let body = "x".repeat(100_000);
    loop {
        match rig.put(&message(&body), Role::Queued) {
            Err(StoreError::Full(cause)) => return cause,
            sent => drop(sent.unwrap()),
        }
    }
}

fn enforce(rig: &Rig, now_ms: u64, local_hour: u8) {
    while rig.enforce_retention(now_ms, local_hour).unwrap() {}
    rig.watch_disk().unwrap();
}

#[test]
fn the_verdict_follows_age_hour_ratio_and_free_bytes() {
    use Verdict::*;
    let space = |total_gib: u64, used: u64| Space {
        total_bytes: total_gib << 30,
        free_bytes: (total_gib << 30) / 100 * (100 - used),
    };
    for (age_hours, hour, total_gib, used, clean_forcibly, verdict, refuses) in [
        (71, 4, 10, 10, false, Keep, false),
        (73, 4, 10, 10, false, Expire, false),
        (73, 5, 10, 74, false, Keep, false),
        (73, 5, 10, 76, false, Expire, false),
        (1, 4, 10, 99, false, Keep, true),
        (1, 5, 10, 84, true, Keep, false),
        (1, 5, 10, 86, true, Evict, false),
        (1, 5, 1000, 92, true, Keep, false),
        (1, 5, 1000, 100, false, Keep, true),
    ] {
        let (retention, space) = (Retention { clean_forcibly, ..retention() }, space(total_gib, used));
        assert_eq!(retention.verdict(0, space, age_hours * HOUR_MS, hour), verdict, "{space}");
        assert_eq!(retention.refuses(space), refuses, "{space}");
    }
    assert!(retention().warns(space(10, 86)) && !retention().warns(space(1000, 92)));
}

#[test]
fn old_messages_expire_even_in_the_open_segment_and_are_counted_if_unread() {
    let (_, rig) = small_volume();
    rig.send_many(10);
    rig.send_timer("timer", 500 * HOUR_MS);
    rig.apply(Change::SetOffsets { group: GROUP.into(), offsets: vec![(rig.key(), 4)] });
    enforce(&rig, 100 * HOUR_MS, 3);
    assert_eq!((rig.bodies().len(), rig.status().oldest_ms), (10, Some(1000)));
    enforce(&rig, 100 * HOUR_MS, 4);
    assert_eq!((rig.queue().min_offset, rig.files("commitlog").len()), (10, 1));
    assert_eq!(rig.expired_unread()[GROUP], 6);
    rig.release_at(500 * HOUR_MS);
    assert_eq!(rig.bodies(), ["timer"]);
}

#[test]
fn a_slowly_filled_disk_refuses_sends_and_evicts_only_if_allowed() {
    let (_, rig) = small_volume();
    assert!(send_until_refused(&rig).contains("diskSpaceWarningLevelRatio=90"));
    enforce(&rig, 2000, 4);
    assert!(rig.queue().min_offset == 0 && rig.status().refusal.is_some());
    rig.set_retention(Retention { clean_forcibly: true, ..retention() });
    enforce(&rig, 2000, 4);
    assert!(rig.queue().min_offset > 0 && !rig.bodies().is_empty());
    rig.send("again");
}

#[test]
fn all_but_sends_goes_on_after_a_burst() {
    let (disk, mut rig) = small_volume();
    rig.send_timer("soon", 2000);
    rig.send_timer("late", 500 * HOUR_MS);
    let transaction = rig.send_half("half");
    disk.volume().fill();
    send_until_refused(&rig);
    for offset in 0..3 {
        disk.volume().fill();
        rig.apply(set_topic(&"long".repeat(20_000), 1));
        rig.apply(Change::SetOffsets { group: GROUP.into(), offsets: vec![(rig.key(), offset)] });
        rig.checkpoint();
        rig.reopen();
    }
    rig.release_at(2000);
    commit(&rig, transaction, 2000).unwrap();
    rig.expire_all();
    assert!(rig.bodies().ends_with(&["soon".into(), "half".into()]));
    assert_eq!(rig.lock().pending_timer_count(), 1);
    assert!(matches!(rig.put(&message("refused"), Role::Queued), Err(StoreError::Full(_))));
    disk.volume().foreign_bytes = 0;
    rig.watch_disk().unwrap();
    rig.send("again");
}

#[test]
fn producers_are_refused_and_not_kept_waiting_when_no_index_can_be_written() {
    let (disk, rig) = small_volume();
    disk.volume().unwritable_folder = Some("/store/index".into());
    for body in ["a", "b"] {
        rig.send(body);
        rig.lock().checkpoint(1000).unwrap();
    }
    let mut context = Context::from_waker(Waker::noop());
    assert!(rig.poll_room(&mut context).is_pending());
    assert!(rig.file_parts().is_err());
    assert!(rig.poll_room(&mut context).is_ready());
    assert!(send_until_refused(&rig).contains("/store/index"));
    disk.volume().unwritable_folder = None;
    rig.file_parts().unwrap();
    rig.send("c");
    assert_eq!(rig.bodies(), ["a", "b", "c"]);
}

#[test]
#[ignore = "fills the volume that APOGEE_VOLUME names, which must be small and hold nothing else"]
fn a_real_volume_fills_and_recovers() {
    let volume = tempfile::tempdir_in(std::env::var("APOGEE_VOLUME").unwrap()).unwrap();
    let mut rig = Rig::on(std::sync::Arc::new(disk::OsDisk), Options::new(volume.path().join("store")));
    rig.set_retention(retention());
    rig.send_timer("timer", 2000);
    assert!(send_until_refused(&rig).contains("diskSpaceWarningLevelRatio"));
    let mut burst = std::fs::File::create(volume.path().join("burst")).unwrap();
    // More rounds would take over half of the reserve, and timers would wait.
    for _ in 0..3 {
        while std::io::Write::write_all(&mut burst, &[1; 4096]).is_ok() {}
        rig.apply(set_topic(&"long".repeat(200_000), 1));
        rig.checkpoint();
        rig.reopen();
        send_until_refused(&rig);
    }
    rig.release_at(2000);
    assert!(rig.bodies().ends_with(&["timer".into()]));
    rig.set_retention(retention());
    enforce(&rig, 100 * HOUR_MS, 0);
    rig.send("again");
}
