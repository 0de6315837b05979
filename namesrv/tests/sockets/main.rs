//! The name server, the registrar and the client, together over real sockets.

mod admin;
mod harness;
mod kv;
mod registrar;
mod registration;
mod routes;
