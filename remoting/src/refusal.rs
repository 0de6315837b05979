//! The answer to a request that cannot be served.

use std::fmt::Display;

use apogee_message::names::NameError;

use crate::FieldError;
use crate::code::response;

/// A response code other than success, and a remark that names the cause.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{remark} (code {code})")]
pub struct Refusal {
    pub code: i32,
    pub remark: String,
}

impl Refusal {
    #[cold]
    pub fn new(code: i32, remark: impl Display) -> Self {
        Self { code, remark: remark.to_string() }
    }

    pub fn invalid(remark: impl Display) -> Self {
        Self::new(response::INVALID_PARAMETER, remark)
    }

    pub fn unsupported(request_code: i32) -> Self {
        Self::new(
            response::REQUEST_CODE_NOT_SUPPORTED,
            format_args!("request type {request_code} not supported"),
        )
    }
}

impl From<FieldError> for Refusal {
    fn from(error: FieldError) -> Self {
        Self::invalid(error)
    }
}

impl From<NameError> for Refusal {
    fn from(error: NameError) -> Self {
        Self::invalid(error)
    }
}

impl From<serde_json::Error> for Refusal {
    fn from(error: serde_json::Error) -> Self {
        Self::invalid(format_args!("the request's body is not valid: {error}"))
    }
}
