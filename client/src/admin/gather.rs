//! Making many requests at once.

use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{AdminError, Result};

/// Enough to hide the round trips, and far below the queues in which Apache's broker keeps requests.
const REQUESTS_IN_FLIGHT_MAX: usize = 256;

/// What the servers that answered gave, and why the others did not.
#[derive(Debug)]
#[must_use]
pub struct Partial<T> {
    pub value: T,
    pub failures: Vec<AdminError>,
}

impl<T> Partial<T> {
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Partial<U> {
        Partial { value: convert(self.value), failures: self.failures }
    }

    /// The value, if every server had its share in it.
    pub fn complete(self) -> Result<T> {
        self.failures.into_iter().next().map_or(Ok(self.value), Err)
    }
}

impl<Items: IntoIterator> Partial<Vec<Items>> {
    pub(super) fn flatten(self) -> Partial<Vec<Items::Item>> {
        self.map(|lists| lists.into_iter().flatten().collect())
    }
}

impl<T> Partial<Vec<T>> {
    /// Makes an error of an empty list. A server that failed may have had the items, so its error comes first.
    pub(super) fn or_if_empty(self, absent: impl FnOnce() -> AdminError) -> Result<Self> {
        if self.value.is_empty() {
            Err(self.failures.into_iter().next().unwrap_or_else(absent))
        } else {
            Ok(self)
        }
    }
}

/// Runs one job for each server. It fails only if they all do.
pub(super) async fn gather<T>(jobs: Vec<impl Future<Output = Result<T>>>) -> Result<Partial<Vec<T>>> {
    let (mut value, mut failures) = (Vec::new(), Vec::new());
    for result in join_all(jobs).await {
        match result {
            Ok(item) => value.push(item),
            Err(error) => failures.push(error),
        }
    }
    if value.is_empty() && !failures.is_empty() {
        return Err(failures.swap_remove(0));
    }
    Ok(Partial { value, failures })
}

/// Runs requests without waiting for each answer. The results keep their order, and the first failure ends it.
pub(super) async fn pipeline<T>(requests: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    stream::iter(requests).buffered(REQUESTS_IN_FLIGHT_MAX).try_collect().await
}
