//! What a name server accepts.

use apogee_remoting::Refusal;

pub(crate) const BROKERS_MAX: usize = 4096;
/// A topic counts once for each broker that has it.
pub(crate) const TOPICS_MAX: usize = 4_000_000;
/// Apache's brokers register retry topics of this length.
const NAME_BYTES_MAX: usize = 255;
/// The longest host name, and a port.
const ADDRESS_BYTES_MAX: usize = 260;
pub(crate) const KV_VALUE_BYTES_MAX: usize = 64 << 10;
/// Of all namespaces, keys and values together.
pub(crate) const KV_BYTES_MAX: usize = 4 << 20;

/// Wider than a broker's rule for topics, because Apache's brokers also register their own name, often a host
/// name, as a topic. No name becomes a path here; this keeps them short and the log in one piece.
pub(crate) fn check_name(kind: &str, name: &str) -> Result<(), Refusal> {
    if name.is_empty() || name.len() > NAME_BYTES_MAX {
        let bytes = name.len();
        Err(Refusal::invalid(format_args!(
            "the {kind} has {bytes} bytes; it must have 1 to {NAME_BYTES_MAX}"
        )))
    } else if name.contains(char::is_control) {
        Err(Refusal::invalid(format_args!("the {kind} {name:?} holds a control character")))
    } else {
        Ok(())
    }
}

/// Go clients cut a route apart at commas, quotes and braces, so one odd address would spoil all of it.
pub(crate) fn check_address(address: &str) -> Result<(), Refusal> {
    let is_host = |host: &str| {
        !host.is_empty()
            && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:[]%".contains(&byte))
    };
    match address.rsplit_once(':') {
        Some((host, port))
            if address.len() <= ADDRESS_BYTES_MAX && is_host(host) && port.parse::<u16>().is_ok() =>
        {
            Ok(())
        }
        _ => Err(Refusal::invalid(format_args!("the broker address {address:?} is not host:port"))),
    }
}
