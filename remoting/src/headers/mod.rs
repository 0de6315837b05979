//! The fields of each request and response.

mod broker;
mod namesrv;

pub use broker::*;
pub use namesrv::*;
