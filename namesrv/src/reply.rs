//! The outcome of a request, at once or later.

use std::pin::Pin;

use apogee_remoting::bodies::fastjson::{self, Keys};
use apogee_remoting::code::response;
use apogee_remoting::{FRAME_BYTES_MAX, Refusal, ReplyTo, WriteFields};
use serde::Serialize;

/// Leaves room for the header.
const BODY_BYTES_MAX: usize = FRAME_BYTES_MAX - 4096;

/// Gives the body of a successful reply.
pub(crate) type LaterBody = Pin<Box<dyn Future<Output = Result<Vec<u8>, Refusal>> + Send>>;

pub(crate) enum Reply {
    Written,
    Later(LaterBody),
}

/// Where a handler puts its reply.
pub(crate) struct Responder<'a> {
    pub(crate) reply_to: ReplyTo,
    pub(crate) out: &'a mut Vec<u8>,
}

impl Responder<'_> {
    pub(crate) fn with(self, fields: &impl WriteFields, body: &[u8]) -> Result<Reply, Refusal> {
        if body.len() > BODY_BYTES_MAX {
            let remark = format_args!("the reply of {} bytes would not fit in a frame", body.len());
            return Err(Refusal::new(response::SYSTEM_ERROR, remark));
        }
        self.reply_to.succeed(self.out, fields, body);
        Ok(Reply::Written)
    }

    pub(crate) fn fields(self, fields: &impl WriteFields) -> Result<Reply, Refusal> {
        self.with(fields, &[])
    }

    /// With bare integer keys, which every reader of these bodies takes.
    pub(crate) fn json(self, body: &impl Serialize) -> Result<Reply, Refusal> {
        self.with(&(), &fastjson::to_vec(body, Keys::Bare))
    }

    pub(crate) fn done(self) -> Result<Reply, Refusal> {
        self.fields(&())
    }
}
