//! Opening and truncating: a test for each row of the table in the store's `recovery.rs`, and more.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;

use apogee_message::Position;
use apogee_store::*;

use crate::rig::*;

#[track_caller]
fn assert_refused(rig: &mut Rig, file: &Path, byte: u64) {
    let before = fs::read(file).unwrap();
    match rig.try_reopen() {
        Err(StoreError::Damaged { path, offset, .. }) => assert_eq!((&*path, offset), (file, byte)),
        other => panic!("{other:?}"),
    }
    assert_eq!(fs::read(file).unwrap(), before);
}

#[test]
fn a_torn_tail_is_saved_and_cut_and_never_returns() {
    let mut rig = Rig::new();
    rig.send("kept");
    let torn = rig.lock().append(&message("torn"), Role::Queued, 1000).unwrap().position;
    rig.send("stale");
    rig.flip(torn + 90);
    rig.close();
    let report = check(rig.disk.clone(), &rig.options).unwrap();
    assert!(report.is_sound() && report.torn_tail == Some(torn));
    rig.reopen();
    assert!(fs::read(&rig.files("cut")[0]).unwrap().ends_with(b"stale\x06orders"));
    assert_eq!(rig.send("same").position, torn);
    rig.in_every_form(|rig| assert_eq!(rig.bodies(), ["kept", "same"]));
}

#[test]
fn damage_before_the_synced_mark_stops_the_start() {
    let mut rig = Rig::new();
    let position = rig.send("last").position;
    rig.mark_synced().unwrap();
    let file = rig.flip(position + 90);
    assert_refused(&mut rig, &file, position.0);
}

#[test]
fn damage_before_a_later_group_stops_the_start_without_the_mark() {
    for byte in [0, 5, 30, 90] {
        let mut rig = Rig::new();
        let position = rig.send_many_from(50);
        rig.send("later");
        let file = rig.flip(position + byte);
        assert_refused(&mut rig, &file, position.0);
    }
}

#[test]
fn a_missing_or_shortened_segment_stops_the_start_until_it_is_set_aside() {
    for (has_snapshot, is_missing) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut rig = Rig::new();
        let bodies = rig.send_many(70);
        if has_snapshot {
            rig.checkpoint()
        } else {
            rig.mark_synced().unwrap()
        }
        rig.close();
        let file = &rig.files("commitlog")[1];
        match is_missing {
            true => fs::remove_file(file).unwrap(),
            false => fs::File::options().write(true).open(file).unwrap().set_len(1000).unwrap(),
        }
        assert!(rig.try_reopen().unwrap_err().to_string().contains("commitlog"));
        let lost = rig.set_aside().lost.remove(0).offsets;
        assert_eq!(lost.end - lost.start, if is_missing { 20 } else { 15 });
        let served =
            (0..).zip(&bodies).map(|(offset, body)| if lost.contains(&offset) { SET_ASIDE } else { body });
        assert_eq!(rig.bodies(), served.collect::<Vec<_>>());
    }
}

#[test]
fn a_missing_empty_damaged_or_stale_index_is_rebuilt() {
    let mut rig = Rig::new();
    let bodies = rig.send_many(100);
    rig.checkpoint();
    rig.close();
    let files = rig.files("index");
    fs::remove_file(&files[0]).unwrap();
    fs::write(&files[1], []).unwrap();
    fs::copy(&files[4], &files[2]).unwrap();
    fs::File::options().write(true).open(&files[3]).unwrap().write_all_at(b"x", 1030).unwrap();
    let findings = check(rig.disk.clone(), &rig.options).unwrap().findings;
    assert!(findings.iter().map(|finding| &finding.path).eq(&files[..4]));
    rig.reopen();
    assert!(matches!(read_queue(&rig, rig.key()), Err(StoreError::Damaged { .. })));
    rig.repair_parts().unwrap();
    assert_eq!(rig.bodies(), bodies);
}

#[test]
fn a_damaged_snapshot_gives_way_to_the_older_one_or_the_whole_log() {
    for (damaged_count, has_expired) in [(1, false), (2, false), (1, true), (2, true)] {
        let mut rig = Rig::new();
        rig.send_many(50);
        if has_expired {
            rig.expire_all()
        } else {
            (0..2).for_each(|_| rig.checkpoint())
        }
        let (bodies, snapshots) = (rig.bodies(), rig.files("snapshot"));
        snapshots.iter().rev().take(damaged_count).for_each(|file| fs::write(file, "damage").unwrap());
        if damaged_count == 2 && has_expired {
            assert_refused(&mut rig, &snapshots[1], 0);
            assert!(set_aside(rig.disk.clone(), &rig.options, 1000).is_err());
        } else {
            rig.reopen();
            assert_eq!(rig.bodies(), bodies);
        }
    }
}

#[test]
fn a_start_reads_no_log_before_the_snapshot() {
    let mut rig = Rig::new();
    let position = rig.send("old").position;
    rig.checkpoint();
    rig.flip(position + 90);
    rig.reopen();
    assert!(
        matches!(read_queue(&rig, rig.key()), Err(StoreError::Damaged { offset, .. }) if offset == position.0)
    );
}

#[test]
fn truncation_takes_only_a_record_boundary_that_can_be_replayed() {
    let mut rig = Rig::new();
    let bodies = rig.send_many(30);
    let position = rig.send_many_from(50);
    rig.checkpoint();
    let end = rig.visible();
    rig.close();
    let truncate = |rig: &Rig, position| Store::truncate(rig.disk.clone(), &rig.options, position, 1000);
    for wrong in [position + 1, end + 8] {
        assert!(matches!(truncate(&rig, wrong), Err(StoreError::NoRecord(_))));
    }
    truncate(&rig, position).unwrap();
    rig.reopen();
    assert_eq!((rig.visible(), rig.bodies()), (position, bodies));
    rig.expire_all();
    rig.close();
    assert!(matches!(truncate(&rig, Position(0)), Err(StoreError::Gone)));
    rig.reopen();
}

#[test]
fn a_store_in_use_is_neither_opened_nor_checked() {
    let rig = Rig::new();
    assert!(matches!(Store::open(rig.disk.clone(), rig.options.clone(), 0), Err(StoreError::InUse(_))));
    assert!(matches!(check(rig.disk.clone(), &rig.options), Err(StoreError::InUse(_))));
}

#[test]
fn a_foreign_folder_is_left_untouched() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("consumequeue")).unwrap();
    let (disk, options) = (std::sync::Arc::new(disk::OsDisk), Options::new(folder.path()));
    assert!(check(disk.clone(), &options).is_err());
    assert!(matches!(Store::open(disk, options, 0), Err(StoreError::Foreign(_))));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}
