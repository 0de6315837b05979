//! Addresses, and the rule that a server stays on loopback until a setting names a network.
//!
//! Everything is decided from the text. Asking DNS could open a server because of an answer that changed.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::format::{Expected, Format, list_items};

/// Why a server listens where it does. Displays as words for the start-up line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BindReason {
    /// `bindAddress` gave the address.
    Explicit,
    /// The value of `key` is not loopback, so the server listens on every interface.
    NetworkNamed { key: &'static str, host: String },
    /// Nothing names a network, so the server listens on loopback.
    LoopbackOnly,
}

impl fmt::Display for BindReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Explicit => f.write_str("as bindAddress says"),
            Self::NetworkNamed { key, host } => write!(f, "open to the network, because {key} names {host}"),
            Self::LoopbackOnly => f.write_str("this machine only; set bindAddress or --bind to open it"),
        }
    }
}

pub(crate) fn binding(
    bind_address: Option<IpAddr>,
    advertised_host: Option<&str>,
    namesrv_addrs: &[String],
) -> (IpAddr, BindReason) {
    if let Some(ip) = bind_address {
        return (ip, BindReason::Explicit);
    }
    let advertised = advertised_host.map(|host| ("brokerIP1", host));
    let namesrvs = namesrv_addrs.iter().map(|addr| ("namesrvAddr", host_of(addr)));
    match advertised.into_iter().chain(namesrvs).find(|(_, host)| !is_loopback(host)) {
        // Not the named address itself: behind NAT, or in a container, no interface has it.
        Some((key, host)) => {
            let any =
                if host.contains(':') { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
            (any, BindReason::NetworkNamed { key, host: host.into() })
        }
        None => {
            let advertised_ip = advertised_host.and_then(|host| host.parse().ok());
            (advertised_ip.unwrap_or(Ipv4Addr::LOCALHOST.into()), BindReason::LoopbackOnly)
        }
    }
}

pub(crate) fn is_loopback(host: &str) -> bool {
    match host.parse::<IpAddr>() {
        Ok(ip) => ip.to_canonical().is_loopback(),
        Err(_) => {
            let name = host.trim_end_matches('.').to_ascii_lowercase();
            name == "localhost" || name == "localhost.localdomain" || name.ends_with(".localhost")
        }
    }
}

/// The host as an address, if it is `0.0.0.0` or `::`.
pub(crate) fn wildcard(host: &str) -> Option<IpAddr> {
    host.parse().ok().filter(IpAddr::is_unspecified)
}

/// Whether connecting to `host:port` may leave this machine.
pub(crate) fn is_remote(addr: &str) -> bool {
    let host = host_of(addr);
    !is_loopback(host) && wildcard(host).is_none()
}

fn host_of(addr: &str) -> &str {
    without_brackets(addr.rsplit_once(':').map_or(addr, |(host, _)| host))
}

fn without_brackets(host: &str) -> &str {
    host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host)
}

pub(crate) struct BindAddress;

impl Format for BindAddress {
    type Value = IpAddr;

    fn parse(&self, text: &str) -> Result<IpAddr, Expected> {
        if text.eq_ignore_ascii_case("localhost") {
            return Ok(Ipv4Addr::LOCALHOST.into());
        }
        without_brackets(text).parse().map_err(|_| "an IP address without a port, such as 0.0.0.0".into())
    }

    fn show(&self, ip: &IpAddr) -> String {
        ip.to_string()
    }
}

/// An IP address, kept without brackets, or a host name.
pub(crate) struct Host;

impl Format for Host {
    type Value = String;

    fn parse(&self, text: &str) -> Result<String, Expected> {
        if let Ok(ip) = without_brackets(text).parse::<IpAddr>() {
            return Ok(ip.to_string());
        }
        let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        // Digits and dots alone are a mistyped address, not a name.
        let is_name = text.len() <= 253
            && text.chars().all(allowed)
            && text.contains(|c: char| c.is_ascii_alphabetic());
        is_name.then(|| text.into()).ok_or_else(|| "one IP address or host name, without a port".into())
    }

    fn show(&self, host: &String) -> String {
        host.clone()
    }
}

/// A list of `host:port`, without repeats. An IPv6 address is kept in brackets.
pub(crate) struct Addresses;

impl Format for Addresses {
    type Value = Vec<String>;

    fn parse(&self, text: &str) -> Result<Vec<String>, Expected> {
        let mut addrs = Vec::new();
        for item in list_items(text) {
            let addr = parse_address(item).ok_or("host:port, or several like 10.0.0.1:9876;10.0.0.2:9876")?;
            if !addrs.contains(&addr) {
                addrs.push(addr);
            }
        }
        Ok(addrs)
    }

    fn show(&self, addrs: &Vec<String>) -> String {
        addrs.join(";")
    }
}

fn parse_address(text: &str) -> Option<String> {
    let (host, port) = text.rsplit_once(':')?;
    let host = Host.parse(host).ok()?;
    let port = port.parse().ok().filter(|&port| port != 0)?;
    Some(host.parse().map_or_else(|_| format!("{host}:{port}"), |ip| SocketAddr::new(ip, port).to_string()))
}
