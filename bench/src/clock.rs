//! Reading the time and waiting, and the interruption that ends any wait.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGINT, SIGTERM};

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Turns Ctrl-C into an error, so that servers are stopped and their stores deleted on the way out.
pub(crate) fn catch_interruptions() -> Result<()> {
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&INTERRUPTED))?;
    }
    Ok(())
}

pub(crate) fn check_interruption() -> Result<()> {
    ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
    Ok(())
}

pub(crate) fn pause(time: Duration) -> Result<()> {
    thread::sleep(time);
    check_interruption()
}

/// The wall clock, since that is the one a broker's timers follow.
pub(crate) fn now_us() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_micros() as u64)
}

pub(crate) fn now_ms() -> u64 {
    now_us() / 1000
}

/// Makes this thread's sleeps end on time. By default Linux may add 50 µs to each.
pub(crate) fn sharpen_sleeps() -> Result<()> {
    #[cfg(target_os = "linux")]
    rustix::thread::set_current_timer_slack(Some(std::num::NonZero::<u64>::MIN))?;
    Ok(())
}

/// Sleeps for most of the wait, which leaves the core to the broker, and spins only as long as waking takes.
pub(crate) fn wait_until(due_us: u64) {
    const WAKING_US: u64 = 15;
    thread::sleep(Duration::from_micros(due_us.saturating_sub(now_us() + WAKING_US)));
    while now_us() < due_us {
        std::hint::spin_loop();
    }
}
