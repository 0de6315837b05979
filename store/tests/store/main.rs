//! The store, tested through its public API.

mod catalog;
mod messages;
mod rig;
mod waiting;
