//! The changes that one name server has yet to hear of, and the callers that wait for it.

use std::mem;
use std::sync::Arc;

use apogee_remoting::bodies::TopicRoute;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

#[derive(Debug, Default)]
pub(super) struct Backlog {
    pending: Mutex<Pending>,
    pushed: Notify,
    progress: watch::Sender<Progress>,
}

#[derive(Debug, Default)]
struct Pending {
    /// The latest state of each changed topic. `None` without a connection, since the next starts in full.
    topics: Option<HashMap<Arc<str>, TopicRoute>>,
    /// Counts the pushes.
    sequence: u64,
}

#[derive(Debug, Default)]
struct Progress {
    delivered_sequence: u64,
    responsive: bool,
    tried: bool,
}

impl Backlog {
    /// The future ends when the server has these changes, or is not worth waiting for.
    pub(super) fn push(&self, changed: &[TopicRoute]) -> impl Future<Output = ()> + Send + use<> {
        let mut pending = self.pending.lock();
        pending.sequence += 1;
        if let Some(topics) = &mut pending.topics {
            topics.extend(changed.iter().map(|topic| (topic.name.clone(), topic.clone())));
            self.pushed.notify_one();
        }
        let sequence = pending.sequence;
        self.wait_until(move |progress| progress.delivered_sequence >= sequence || !progress.responsive)
    }

    pub(super) async fn tried(&self) {
        self.wait_until(|progress| progress.tried).await;
    }

    fn wait_until<F: Fn(&Progress) -> bool + Send>(
        &self,
        done: F,
    ) -> impl Future<Output = ()> + Send + use<F> {
        let mut progress = self.progress.subscribe();
        async move { drop(progress.wait_for(done).await) }
    }

    pub(super) fn start_collecting(&self) {
        self.pending.lock().topics = Some(HashMap::default());
    }

    pub(super) fn stop_collecting(&self) {
        self.pending.lock().topics = None;
        self.mark_unresponsive();
    }

    pub(super) async fn pushed(&self) {
        self.pushed.notified().await;
    }

    /// Gives the changes, and the number to pass to [`Self::mark_delivered`] once the server has them.
    pub(super) fn take(&self) -> (Vec<TopicRoute>, u64) {
        let mut pending = self.pending.lock();
        let topics = pending.topics.as_mut().map(mem::take).unwrap_or_default();
        (topics.into_values().collect(), pending.sequence)
    }

    /// A server that has caught up is worth waiting for again.
    pub(super) fn mark_delivered(&self, sequence: u64) {
        self.progress.send_replace(Progress { delivered_sequence: sequence, responsive: true, tried: true });
    }

    pub(super) fn is_responsive(&self) -> bool {
        self.progress.borrow().responsive
    }

    pub(super) fn mark_responsive(&self) {
        self.progress.send_if_modified(|progress| !mem::replace(&mut progress.responsive, true));
    }

    pub(super) fn mark_unresponsive(&self) {
        self.progress.send_modify(|progress| (progress.responsive, progress.tried) = (false, true));
    }
}
