//! The threads, and those who wait for them.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use apogee_store::*;

use crate::fake_disk::{FakeDisk, Fault};
use crate::rig::*;

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    let (mut future, waker) = (pin!(future), Waker::from(Arc::new(Unpark(thread::current()))));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

#[test]
fn producers_timers_and_a_consumer_meet_through_the_workers() {
    for sync_before_visible in [true, false] {
        let mut rig = Rig::with(|options| options.sync_before_visible = sync_before_visible);
        let (store, key) = (Arc::clone(&rig), rig.key());
        let workers = Workers::start(store.clone(), Duration::from_millis(10)).unwrap();
        thread::scope(|scope| {
            for role in [Role::Queued, Role::Queued, Role::Timer { due_ms: now_ms() + 20 }] {
                let store = &store;
                scope.spawn(move || {
                    for _ in 0..40 {
                        block_on(poll_fn(|context| store.poll_room(context)));
                        let position = store.lock().append(&message("m"), role, now_ms()).unwrap().position;
                        block_on(store.commit_until(position + 1)).unwrap();
                    }
                });
            }
            block_on(store.arrival(key, 119));
        });
        block_on(store.sync_until(store.visible())).unwrap();
        store.lock().commit_offset(GROUP, key, 120);
        workers.stop().unwrap();
        drop(store);
        rig.reopen();
        assert_eq!(rig.bodies().len(), 120);
        assert_eq!(rig.lock().group(GROUP).unwrap().offsets[&key], 120);
    }
}

#[test]
fn deleting_a_topic_ends_the_wait_for_its_messages() {
    let rig = Rig::new();
    let (store, key): (&Store, _) = (&rig, rig.key());
    thread::scope(|scope| {
        scope.spawn(|| block_on(store.arrival(key, 0)));
        rig.apply(Change::DeleteTopic { name: TOPIC.into() });
    });
}

#[test]
fn a_failed_sync_stops_the_store_and_every_wait() {
    let disk = FakeDisk::new(0, 1 << 30);
    let rig = Rig::on(disk.shared(), Options::new("/store"));
    let position = rig.lock().append(&message("m"), Role::Queued, 1000).unwrap().position;
    disk.volume().fault = Some((1, Fault::Error));
    assert!(matches!(block_on(rig.commit_until(position + 1)), Err(StoreError::Stopped(_))));
    block_on(poll_fn(|context| rig.poll_failure(context)));
    assert!(matches!(rig.put(&message("next"), Role::Queued), Err(StoreError::Stopped(_))));
    assert!(rig.bodies().is_empty());
}
