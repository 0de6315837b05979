//! A real volume that runs full.

use std::fs;
use std::io::Write;
use std::process::Command;

use apogee_remoting::code::response::*;
use tempfile::TempDir;

use crate::harness::request::*;
use crate::harness::*;

struct Volume(TempDir);

impl Volume {
    fn mount() -> Self {
        let folder = TempDir::new().unwrap();
        let mounted = Command::new("mount")
            .args(["-t", "tmpfs", "-o", "size=256m", "tmpfs"])
            .arg(folder.path())
            .status();
        assert!(mounted.unwrap().success());
        Self(folder)
    }

    /// Takes this much of the volume, or all that is left.
    fn add_ballast(&self, mib: usize) {
        let mut file =
            fs::File::options().create(true).append(true).open(self.0.path().join("ballast")).unwrap();
        let chunk = vec![1; 1 << 20];
        (0..mib).try_for_each(|_| file.write_all(&chunk)).ok();
    }

    fn drop_ballast(&self) {
        fs::remove_file(self.0.path().join("ballast")).unwrap();
    }

    fn start_broker(&self) -> (Broker, Connection) {
        Broker::with_topic(&[&format!("storePathRootDir={}/store", self.0.path().display())])
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        Command::new("umount").arg(self.0.path()).status().ok();
    }
}

fn large() -> Request {
    send(TOPIC, vec![b'x'; 256 << 10])
}

/// Sends until that is refused, and then goes through all that must still work.
fn fill_and_recover(volume: &Volume, mut broker: Broker, mut client: Connection) {
    let mut stored = 0;
    let refusal = loop {
        match client.call(large()) {
            reply if reply.code() == SUCCESS => stored += 1,
            reply => break reply,
        }
    };
    println!("after {stored} messages: {}", refusal.0.remark());
    refusal.expect(SERVICE_NOT_AVAILABLE, "disk");
    assert_eq!(client.messages(TOPIC).len(), stored);
    client.ok(commit_offset(TOPIC, stored as u64));
    broker.program.stop();

    broker.restart();
    let mut client = broker.restart();
    assert_eq!(client.ok(stored_offset(TOPIC)).number("offset"), stored as u64);
    assert_eq!(client.messages(TOPIC).len(), stored);
    volume.drop_ballast();
    wait_until("sends to resume", || client.call(large()).code() == SUCCESS);
    assert_eq!(client.ok(max_offset(TOPIC)).number("offset"), stored as u64 + 1);
}

#[test]
#[ignore = "needs root to mount a volume"]
fn a_volume_that_messages_fill_refuses_sends_until_there_is_room() {
    let volume = Volume::mount();
    volume.add_ballast(128);
    let (broker, client) = volume.start_broker();
    fill_and_recover(&volume, broker, client);
}

#[test]
#[ignore = "needs root to mount a volume"]
fn a_volume_that_another_program_fills_at_once_does_the_same() {
    let volume = Volume::mount();
    let (broker, client) = volume.start_broker();
    volume.add_ballast(256);
    fill_and_recover(&volume, broker, client);
}
