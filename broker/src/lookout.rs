//! Keeps the sockets watched while a network thread is stuck in the disk.
//!
//! A network thread writes the log itself as long as the disk is quick, so the first write of a stall catches one.
//! Tokio has a single idle thread watch the sockets, and if that is the one that got caught, the others sleep on.
//! Any task wakes one of them, which then takes over the watch.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use tokio::runtime::Handle;

/// The longest that other clients are held up when a stall begins.
const INTERVAL: Duration = Duration::from_millis(50);

/// Its thread ends when it is dropped.
pub(crate) struct Lookout {
    _on_duty: mpsc::Sender<()>,
}

impl Lookout {
    pub(crate) fn start() -> io::Result<Self> {
        let ((_on_duty, relieved), runtime) = (mpsc::channel(), Handle::current());
        std::thread::Builder::new().name("lookout".to_owned()).spawn(move || {
            while relieved.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                runtime.spawn(async {});
            }
        })?;
        Ok(Self { _on_duty })
    }
}
