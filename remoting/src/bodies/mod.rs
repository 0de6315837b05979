//! The JSON bodies of requests and responses.

mod clients;

pub use clients::*;
