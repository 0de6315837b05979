//! Where work that waits for the disk runs, so that a cold read holds up no other client.

use std::sync::Arc;

use tokio::sync::Semaphore;

/// Enough to keep a fast disk busy. Further work waits in its connection, whose queue is bounded.
const THREADS_MAX: usize = 16;
/// How much work one connection may have under way or done and not yet taken. This keeps threads free for the
/// others, and bounds what is read for a client that takes no replies.
const TURNS_MAX: usize = 4;

#[derive(Clone)]
pub(crate) struct DiskPool {
    threads: Arc<Semaphore>,
    turns: Arc<Semaphore>,
}

impl DiskPool {
    pub(crate) fn new() -> Self {
        Self { threads: Arc::new(Semaphore::new(THREADS_MAX)), turns: Arc::new(Semaphore::new(TURNS_MAX)) }
    }

    /// The same threads, with turns of its own.
    pub(crate) fn share(&self) -> Self {
        Self { threads: self.threads.clone(), turns: Arc::new(Semaphore::new(TURNS_MAX)) }
    }

    pub(crate) fn run<T, F>(&self, work: F) -> impl Future<Output = T> + Send + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        let Self { threads, turns } = self.clone();
        async move {
            let _turn = turns.acquire().await;
            // A task of its own waits for the permit. A connection whose peer is stuck stops polling its
            // futures, and would keep a permit that one of them had been handed.
            let task = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
                let permit = threads.acquire_owned().await;
                tokio::task::spawn_blocking(move || (work(), permit).0).await
            }));
            match task.await {
                Ok(Ok(result)) => result,
                Ok(Err(error)) | Err(error) if error.is_panic() => {
                    std::panic::resume_unwind(error.into_panic())
                }
                // The runtime is shutting down, and takes this future with it.
                _ => std::future::pending().await,
            }
        }
    }
}
