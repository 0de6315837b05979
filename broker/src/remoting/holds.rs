//! Ends the pulls that are held for one connection.

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub(super) struct Holds {
    closing: CancellationToken,
    current: Mutex<CancellationToken>,
}

impl Holds {
    pub(super) fn new() -> Self {
        let closing = CancellationToken::new();
        Self { current: Mutex::new(closing.child_token()), closing }
    }

    /// Cancelled when a pull that is held from now on has to be answered.
    pub(super) fn released(&self) -> CancellationToken {
        self.current.lock().clone()
    }

    /// Answers the pulls that are held now.
    pub(super) fn release(&self) {
        let held = std::mem::replace(&mut *self.current.lock(), self.closing.child_token());
        held.cancel();
    }

    /// Answers those and all later ones.
    pub(super) fn close(&self) {
        self.closing.cancel();
    }
}
