//! Why a configuration is refused, and where.

use std::path::PathBuf;
use std::{fmt, io};

/// Where a setting came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Environment,
    File { path: PathBuf, line: usize },
    CommandLine,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Environment => f.write_str("NAMESRV_ADDR"),
            Self::File { path, line } => write!(f, "{}:{line}", path.display()),
            Self::CommandLine => f.write_str("command line"),
        }
    }
}

/// A reason not to start. Each message is complete by itself and holds no secret.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{origin}: {cause}")]
    Syntax { origin: Origin, cause: &'static str },
    #[error("{origin}: {setting}: {cause}")]
    BadValue { origin: Origin, setting: String, cause: String },
    #[error("{origin}: {setting} asks for {feature}, which Apogee does not provide yet; {way_forward}")]
    Unsupported { origin: Origin, setting: String, feature: &'static str, way_forward: &'static str },
    #[error(
        "{origin}: {setting} is a loopback address, so clients of the name server {namesrv} could not reach \
         this broker; give an address that they can reach, or remove the key"
    )]
    Unreachable { origin: Origin, setting: String, namesrv: String },
}
