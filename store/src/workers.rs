//! The threads that drive a store in production. Each has one kind of waiting to do, so that none holds up another.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use parking_lot::{Condvar, Mutex};

use crate::error::{Result, StoreError};
use crate::{Store, TimerQueue};

/// How often a thread with nothing to do looks again: for a step of the clock, or to retry what failed.
const TICK: Duration = Duration::from_secs(1);
const INDEXER_TICK: Duration = Duration::from_millis(250);
/// A failure that persists is logged this often.
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(60);

/// The wall clock, in milliseconds since the epoch.
pub fn now_ms() -> u64 {
    since_epoch().as_millis() as u64
}

fn since_epoch() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// Wakes one thread, or keeps it from going to sleep.
#[derive(Default)]
pub(crate) struct Alarm {
    rung: Mutex<bool>,
    sleeper: Condvar,
}

impl Alarm {
    pub(crate) fn ring(&self) {
        *self.rung.lock() = true;
        self.sleeper.notify_one();
    }

    fn sleep(&self, at_most: Duration) {
        let mut rung = self.rung.lock();
        if !*rung && !at_most.is_zero() {
            self.sleeper.wait_for(&mut rung, at_most);
        }
        *rung = false;
    }
}

#[derive(Default)]
pub(crate) struct Alarms {
    pub(crate) flusher: Alarm,
    pub(crate) indexer: Alarm,
    pub(crate) keeper: Alarm,
    pub(crate) timers: Alarm,
    pub(crate) cleaner: Alarm,
}

pub struct Workers {
    store: Arc<Store>,
    stopping: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Workers {
    /// Starts the threads. What has been written is synced at least once per `sync_interval`.
    pub fn start(store: Arc<Store>, sync_interval: Duration) -> io::Result<Self> {
        let mut workers = Self { store, stopping: Arc::default(), threads: Vec::new() };
        workers.spawn("flusher", |alarms| &alarms.flusher, |store| store.flush().map(|()| TICK))?;
        workers.spawn(
            "indexer",
            |alarms| &alarms.indexer,
            |store| {
                // Each goes on whatever becomes of the others.
                let outcomes =
                    [store.file_parts(), store.watch_disk(), store.prepare_segment(), store.repair_parts()];
                outcomes.into_iter().collect::<Result<()>>().map(|()| INDEXER_TICK)
            },
        )?;
        let mut tidied = Instant::now();
        workers.spawn(
            "keeper",
            |alarms| &alarms.keeper,
            move |store| {
                if !store.options.sync_before_visible {
                    store.sync()?;
                }
                if tidied.elapsed() >= TICK {
                    tidied = Instant::now();
                    store.mark_synced()?;
                    store.release_spare_memory();
                }
                store.save_snapshot().map(|()| sync_interval.min(TICK))
            },
        )?;
        let mut queue = TimerQueue::default();
        workers.spawn(
            "timers",
            |alarms| &alarms.timers,
            move |store| {
                let next_ms = store.release_timers(&mut queue, now_ms())?;
                Ok(next_ms.map_or(TICK, |next_ms| {
                    Duration::from_millis(next_ms).saturating_sub(since_epoch()).min(TICK)
                }))
            },
        )?;
        workers.spawn(
            "cleaner",
            |alarms| &alarms.cleaner,
            |store| {
                let has_more = store.enforce_retention(now_ms(), jiff::Zoned::now().hour() as u8)?;
                Ok(if has_more { Duration::ZERO } else { TICK })
            },
        )?;
        Ok(workers)
    }

    /// Runs `step` again and again. It says how long to sleep, which the alarm cuts short.
    fn spawn(
        &mut self,
        name: &'static str,
        alarm: fn(&Alarms) -> &Alarm,
        mut step: impl FnMut(&Store) -> Result<Duration> + Send + 'static,
    ) -> io::Result<()> {
        let (store, stopping) = (self.store.clone(), self.stopping.clone());
        let mut complained: Option<Instant> = None;
        self.threads.push(thread::Builder::new().name(name.to_owned()).spawn(move || {
            while !stopping.load(Ordering::Acquire) {
                let pause = match step(&store) {
                    Ok(pause) => pause,
                    Err(StoreError::Stopped(_)) => return,
                    Err(error) => {
                        if complained.is_none_or(|at| at.elapsed() >= COMPLAINT_INTERVAL) {
                            complained = Some(Instant::now());
                            tracing::error!("{error}; the store's {name} thread keeps trying");
                        }
                        TICK
                    }
                };
                alarm(&store.alarms).sleep(pause);
            }
        })?);
        Ok(())
    }

    /// Ends the threads and makes everything durable, consumer offsets included.
    pub fn stop(mut self) -> Result<()> {
        self.join();
        let logged = self.store.lock().log_offsets(now_ms());
        self.store.sync()?;
        self.store.mark_synced()?;
        logged.and_then(|()| self.store.checkpoint_now(now_ms()))
    }

    fn join(&mut self) {
        self.stopping.store(true, Ordering::Release);
        let Alarms { flusher, indexer, keeper, timers, cleaner } = &self.store.alarms;
        [flusher, indexer, keeper, timers, cleaner].into_iter().for_each(Alarm::ring);
        for thread in self.threads.drain(..) {
            thread.join().expect("a store thread panicked");
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.join();
    }
}
