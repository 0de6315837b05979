//! The fields of each request and response.

mod admin;
mod broker;
mod namesrv;

pub use admin::*;
pub use broker::*;
pub use namesrv::*;
