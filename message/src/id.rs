//! The public handles of a stored message.

use std::fmt;
use std::net::SocketAddr;
use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

/// A byte position in the commit log, which RocketMQ calls the commit-log offset.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Position(pub u64);

impl Add<u64> for Position {
    type Output = Self;

    #[inline]
    fn add(self, bytes: u64) -> Self {
        Self(self.0 + bytes)
    }
}

impl Sub for Position {
    type Output = u64;

    #[inline]
    fn sub(self, earlier: Self) -> u64 {
        self.0 - earlier.0
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The offset message id: a broker's address and a position in its log. Clients take it apart again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OffsetId {
    pub store_host: SocketAddr,
    pub position: Position,
}

impl OffsetId {
    /// Appends the id as upper-case hex.
    pub fn write(&self, out: &mut Vec<u8>) {
        match self.store_host {
            SocketAddr::V4(host) => write_hex::<4, 8>(host.ip().octets(), out),
            SocketAddr::V6(host) => write_hex::<16, 32>(host.ip().octets(), out),
        }
        write_hex::<4, 8>(u32::from(self.store_host.port()).to_be_bytes(), out);
        write_hex::<8, 16>(self.position.0.to_be_bytes(), out);
    }
}

impl fmt::Display for OffsetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        self.write(&mut text);
        text.escape_ascii().fmt(f)
    }
}

fn write_hex<const BYTES: usize, const DIGITS: usize>(bytes: [u8; BYTES], out: &mut Vec<u8>) {
    let digits: [u8; DIGITS] = std::array::from_fn(|at| {
        let nibble = if at % 2 == 0 { bytes[at / 2] >> 4 } else { bytes[at / 2] & 0xF };
        b"0123456789ABCDEF"[usize::from(nibble)]
    });
    out.extend_from_slice(&digits);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_hold_address_port_and_position() {
        let id = |host: &str| OffsetId { store_host: host.parse().unwrap(), position: Position(0xABC) };
        assert_eq!(id("10.0.0.255:10911").to_string(), "0A0000FF00002A9F0000000000000ABC");
        assert_eq!(id("[::1]:1").to_string(), format!("{:032X}000000010000000000000ABC", 1));
    }
}
