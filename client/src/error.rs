//! Why a request failed.

use std::io;
use std::time::Duration;

use apogee_remoting::Refusal;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("no name server address is given")]
    NoNameServer,
    #[error("cannot connect to {addr}: {cause}")]
    Connect { addr: String, cause: io::Error },
    #[error("the connection to {addr} was closed")]
    Closed { addr: String },
    #[error("{addr} did not answer within {timeout:?}")]
    TimedOut { addr: String, timeout: Duration },
    #[error("{addr} refused the request: {refusal}")]
    Refused { addr: String, refusal: Refusal },
    #[error("the reply from {addr} is not valid: {cause}")]
    BadReply { addr: String, cause: Box<dyn std::error::Error + Send + Sync> },
}

impl ClientError {
    pub(crate) fn bad_reply(addr: &str, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::BadReply { addr: addr.to_owned(), cause: cause.into() }
    }

    /// The response code, if the server refused the request.
    pub fn code(&self) -> Option<i32> {
        match self {
            Self::Refused { refusal, .. } => Some(refusal.code),
            _ => None,
        }
    }
}
