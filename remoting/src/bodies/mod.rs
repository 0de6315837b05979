//! The JSON bodies of requests and responses.

mod admin;
mod clients;
pub mod fastjson;
mod registration;
mod routes;

pub use admin::*;
pub use clients::*;
pub use registration::*;
pub use routes::*;
