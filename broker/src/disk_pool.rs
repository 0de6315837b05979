//! Where work that waits for the disk runs, so that a cold read holds up no other client.

use std::sync::Arc;

use tokio::sync::Semaphore;

/// Enough to keep a fast disk busy. Further work waits in its connection, whose queue is bounded.
const THREADS_MAX: usize = 16;

#[derive(Clone)]
pub(crate) struct DiskPool(Arc<Semaphore>);

impl DiskPool {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Semaphore::new(THREADS_MAX)))
    }

    pub(crate) fn run<T, F>(&self, work: F) -> impl Future<Output = T> + Send + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        let threads = self.0.clone();
        async move {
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
