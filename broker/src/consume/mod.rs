//! Everything that a consumer does with queues.

mod filter;
mod leases;
mod offsets;
mod pull;
mod reset;

pub(crate) use filter::{Filter, Selection};
pub(crate) use leases::Leases;
pub(crate) use offsets::Offsets;
pub(crate) use pull::{Outcome, Pull, Pulled, Pulls};
pub(crate) use reset::{Reset, ResetGuards, ResetTarget};
