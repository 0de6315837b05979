//! Listings that may be too large for one frame.

use std::hash::BuildHasher;
use std::sync::Arc;

use apogee_remoting::bodies::DataVersion;
use apogee_remoting::headers::Page;
use foldhash::fast::FixedState;

/// The size of a page, whatever the tool asked for. Each page costs a pass over all names, and Apache's tool,
/// which asks for 2,000 and goes on from what it got, has one timeout for all pages.
const PAGE_LEN: usize = 20_000;

pub(super) struct Listing {
    pub(super) names: Vec<Arc<str>>,
    pub(super) version: DataVersion,
    /// `None` tells the tool that this is everything.
    pub(super) total: Option<u32>,
}

/// Picks the names that a request asks for.
pub(super) fn page_of(mut names: Vec<Arc<str>>, page: Page<'_>) -> Listing {
    // Pages shift only when a name comes or goes, so the version is a digest of the names.
    let digest = names.iter().fold(0_u64, |sum, name| sum.wrapping_add(FixedState::default().hash_one(name)));
    let version = DataVersion { counter: (digest >> 1) as i64, ..DataVersion::default() };
    let total = names.len();
    if page.len_max.is_none() || total <= PAGE_LEN {
        return Listing { names, version, total: None };
    }
    let is_current = page
        .version
        .is_some_and(|json| serde_json::from_str(json).is_ok_and(|asked: DataVersion| asked == version));
    let first = if is_current { total.min(page.first.unwrap_or(0) as usize) } else { 0 };
    let end = first + PAGE_LEN;
    // Apache's tool stops once it has all but one entry, so the last must not get a page of its own.
    let end = if end + 1 >= total { total } else { end };
    names.sort_unstable();
    Listing { names: names[first..end].to_vec(), version, total: Some(total as u32) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_that_stops_one_short_still_gets_every_name() {
        let all: Vec<Arc<str>> = (0..=2 * PAGE_LEN).map(|n| format!("{n:06}").into()).collect();
        let (mut seen, mut version) = (Vec::new(), None);
        while seen.len() < all.len() - 1 {
            let page =
                Page { first: Some(seen.len() as u32), len_max: Some(10_000), version: version.as_deref() };
            let listing = page_of(all.iter().rev().cloned().collect(), page);
            assert_eq!(listing.total, Some(all.len() as u32));
            seen.extend(listing.names);
            version = Some(serde_json::to_string(&listing.version).unwrap());
        }
        assert_eq!(seen, all);

        let stale = Page { first: Some(500), len_max: Some(1), version: version.as_deref() };
        assert_eq!(page_of(all[1..].to_vec(), stale).names, all[1..=PAGE_LEN]);
    }
}
