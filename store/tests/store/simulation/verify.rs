//! Comparing the store with the model.

use std::io::ErrorKind;

use apogee_store::disk::Disk;
use apogee_store::*;

use super::model::Event;
use super::run::{Run, TOPICS};
use crate::rig::{GROUP, find, release_due};

fn id_of(body: &[u8]) -> u32 {
    str::from_utf8(body).unwrap().split_once(' ').unwrap().0.parse().unwrap()
}

impl Run {
    /// A crash leaves no damage, not even an index to rebuild; and a bit that is flipped afterwards is noticed.
    pub(super) fn verify_files(&mut self) {
        match check(self.disk.shared(), &self.options) {
            Err(StoreError::Io(error)) if error.kind() == ErrorKind::NotFound => return,
            report => assert_eq!(report.unwrap().findings, []),
        }
        let newest_marked = self.model.history.iter().rev().find_map(|(end, event)| match event {
            Event::Enqueue(_, position) if *end <= self.marked => Some(*position..*end),
            _ => None,
        });
        let Some(record) = newest_marked.filter(|record| record.start >= self.expirable) else { return };
        let at = self.rng.u64(record.start.0..record.end.0);
        let folder = self.options.log_folder.clone().unwrap_or(self.options.root.join("commitlog"));
        let starts = self.disk.list(&folder).unwrap().into_iter().filter_map(|name| name.parse::<u64>().ok());
        let start = starts.filter(|&start| start <= at).max().unwrap();
        let (path, bit) = (folder.join(format!("{start:020}")), 1 << self.rng.u8(..8));
        self.disk.flip(&path, at - start, bit);
        let findings = check(self.disk.shared(), &self.options).unwrap().findings;
        assert_eq!(
            findings.into_iter().map(|found| found.remedy).collect::<Vec<_>>(),
            [Remedy::SetAside(record)]
        );
        self.disk.flip(&path, at - start, bit);
    }

    pub(super) fn verify(&mut self, store: &Store) {
        for name in TOPICS {
            assert_eq!(
                store.lock().topic(name).is_some(),
                self.model.topics.contains_key(name),
                "topic {name}"
            );
        }
        self.verify_queues(store, true);
        for (name, topic) in &self.model.topics {
            if let Some((id, _)) = topic.queues[0].last().filter(|(_, position)| *position >= self.expirable)
            {
                let found = find(store, name, &id.to_string()).unwrap();
                assert!(found.first().is_some_and(|body| id_of(body.as_bytes()) == *id), "key {id}");
            }
            let log = store.lock();
            let (group, key) = (log.group(GROUP).unwrap(), log.topic(name).unwrap().key(0));
            assert!(topic.offsets.contains(&group.offsets.get(&key).copied()), "the offset in {name}");
            assert_eq!(group.holders.get(&key).map(|holder| holder.parse().unwrap()), topic.holder);
        }
        let (reader, transactions) = (store.reader(Wait::IfNeeded), store.lock().transactions().clone());
        let open = transactions.into_iter().filter_map(|(transaction, open)| {
            let mut buffer = Vec::new();
            let message = reader.record(open.location, &mut buffer).unwrap().message;
            store
                .lock()
                .topic_of_record(message.topic, transaction)
                .map(|_| (id_of(message.body), transaction))
        });
        let expected = self.model.halves.iter().map(|(id, (_, transaction))| (*id, *transaction));
        assert_eq!(open.collect::<Vec<_>>(), expected.collect::<Vec<_>>());
    }

    /// Reads all messages, or only those that the model lacks. These must be timers that were due.
    pub(super) fn verify_queues(&mut self, store: &Store, reads_all: bool) {
        let (mut delivered, mut entries, mut buffer) = (Vec::new(), Vec::new(), Vec::new());
        for (name, topic) in &self.model.topics {
            for (queue_id, expected) in (0..).zip(&topic.queues) {
                let key = store.lock().topic(name).unwrap().key(queue_id);
                let queue = store.lock().queue(key).unwrap();
                assert!(queue.max_offset >= expected.len() as u64, "{name} has lost messages");
                let expired = &expected[..queue.min_offset as usize];
                assert!(expired.iter().all(|(_, position)| *position < self.expirable), "expired too soon");
                let mut offset = if reads_all { queue.min_offset } else { expected.len() as u64 };
                while offset < queue.max_offset {
                    let reader =
                        store.entries(key, offset..queue.max_offset, Wait::IfNeeded, &mut entries).unwrap();
                    for Location { position, size } in entries.iter().map(|entry| entry.location) {
                        let record = reader.record(Location { position, size }, &mut buffer).unwrap();
                        let id = id_of(record.message.body);
                        assert_eq!(
                            (record.message.queue_id, record.placement.queue_offset),
                            (queue_id, offset)
                        );
                        match expected.get(offset as usize) {
                            Some(expected) => assert_eq!((id, position), *expected),
                            None => delivered.push((position, size, id)),
                        }
                        offset += 1;
                    }
                }
            }
        }
        delivered.sort();
        for (position, size, id) in delivered {
            let (sent, due_ms) =
                self.model.timers.get(&id).expect("a message that was never sent, or twice").clone();
            assert!(due_ms <= self.now_ms, "timer {id} was early");
            self.model.record(position + size.into(), Event::Enqueue(sent, position));
        }
    }

    pub(super) fn verify_every_timer_fires(&mut self, store: &Store) {
        self.now_ms += 1_000_000;
        release_due(store, &mut TimerQueue::default(), self.now_ms).unwrap();
        self.verify(store);
        assert!(self.model.timers.is_empty(), "timers were lost: {:?}", self.model.timers);
        assert_eq!(store.lock().pending_timer_count(), 0);
    }
}
