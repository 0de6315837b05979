//! The real store on a fake disk, against a model, through kills, power cuts, failing calls and a full disk.
//!
//! `APOGEE_SEEDS=FROM..TO` chooses the seeds.

mod model;
mod run;
mod verify;

use std::collections::BTreeSet;
use std::panic::catch_unwind;

use run::simulate;

/// How many lines of the store sync something.
const SYNC_SITE_COUNT: usize = 11;

#[test]
fn nothing_acknowledged_is_lost() {
    let seeds = std::env::var("APOGEE_SEEDS").unwrap_or("0..300".to_owned());
    let (from, to) = seeds.split_once("..").expect("APOGEE_SEEDS is FROM..TO");
    for seed in from.parse::<u64>().unwrap()..to.parse().unwrap() {
        assert!(catch_unwind(|| simulate(seed, None)).is_ok(), "APOGEE_SEEDS={seed}..{} fails", seed + 1);
    }
}

#[test]
fn every_sync_is_needed() {
    let sites: BTreeSet<_> = (0..10).flat_map(|seed| simulate(seed, None)).collect();
    assert_eq!(sites.len(), SYNC_SITE_COUNT, "{sites:?}");
    for site in sites {
        let seed = (0..3000).find(|&seed| catch_unwind(|| simulate(seed, Some(site))).is_err());
        println!("without the sync at {site:?}, seed {seed:?} fails");
        assert!(seed.is_some(), "nothing misses the sync at {site:?}");
    }
}
