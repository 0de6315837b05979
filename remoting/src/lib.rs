//! RocketMQ's Remoting protocol: frames, typed headers and bodies, and connections.
//!
//! The protocol is symmetric. Either end of a connection runs a [`Service`] for the requests that it
//! receives, and holds a [`Peer`] through which it sends its own.

pub mod bodies;
pub mod code;
mod connection;
mod fields;
mod frame;
pub mod headers;
mod peer;
mod refusal;
mod server;

pub use connection::{NoService, Service, connect};
pub use fields::{FieldError, FieldWriter, ReadFields, WriteFields};
pub use frame::{
    Decoder, Encoding, FRAME_BYTES_MAX, Frame, FrameError, Head, Language, ReplyTo, VERSION, version_name,
};
pub use peer::{CallError, Peer};
pub use refusal::Refusal;
pub use server::{ListenError, Listener};
