//! Chooses the one address under which all name servers know the broker.

use std::net::{IpAddr, SocketAddr};

use tokio::sync::{OnceCell, watch};

use crate::connection::resolve;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Advertised {
    /// `host:port`, as it is registered.
    pub address: String,
    /// The same, resolved. If the host's name does not resolve here, our end of a name server connection.
    pub socket_addr: SocketAddr,
}

impl Advertised {
    pub(super) fn is_loopback(&self) -> bool {
        self.socket_addr.ip().is_loopback()
    }
}

pub(super) struct Advertiser {
    host: Option<String>,
    port: u16,
    host_ip: OnceCell<Option<IpAddr>>,
    current: watch::Sender<Option<Advertised>>,
}

impl Advertiser {
    pub(super) fn new(host: Option<String>, port: u16) -> Self {
        Self { host, port, host_ip: OnceCell::new(), current: watch::Sender::new(None) }
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<Option<Advertised>> {
        self.current.subscribe()
    }

    /// Advertises the configured host, which needs no name server to be up.
    pub(super) async fn resolve_host(&self) {
        let Some(host) = &self.host else { return };
        let look_up = async || {
            let addrs = resolve((host.trim_matches(['[', ']']), self.port)).await.inspect_err(|error| {
                tracing::warn!("advertising the host {host}, although it does not resolve here: {error}");
            });
            Some(addrs.ok()?.first()?.ip())
        };
        if let Some(ip) = *self.host_ip.get_or_init(look_up).await {
            self.choose(ip);
        }
    }

    /// The address to register over a connection whose local end is `local_ip`. The first choice stays,
    /// unless it is a loopback address and this one is not.
    pub(super) fn choose(&self, local_ip: IpAddr) -> Advertised {
        let socket_addr =
            SocketAddr::new(self.host_ip.get().copied().flatten().unwrap_or(local_ip), self.port);
        let address = match &self.host {
            Some(host) if host.parse::<IpAddr>().is_err() => format!("{host}:{}", self.port),
            _ => socket_addr.to_string(),
        };
        let mut choice = Advertised { address, socket_addr };
        self.current.send_if_modified(|current| match current {
            Some(current) if choice.is_loopback() || !current.is_loopback() => {
                choice = current.clone();
                false
            }
            _ => {
                *current = Some(choice.clone());
                true
            }
        });
        choice
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(advertiser: &Advertiser, local_ip: &str) -> String {
        advertiser.choose(local_ip.parse().unwrap()).address
    }

    #[test]
    fn only_a_loopback_address_gives_way() {
        let advertiser = Advertiser::new(None, 10911);
        assert_eq!(choose(&advertiser, "127.0.0.1"), "127.0.0.1:10911");
        assert_eq!(choose(&advertiser, "192.0.2.1"), "192.0.2.1:10911");
        assert_eq!(choose(&advertiser, "192.0.2.2"), "192.0.2.1:10911");
        assert_eq!(choose(&advertiser, "127.0.0.1"), "192.0.2.1:10911");
    }

    #[tokio::test]
    async fn a_configured_host_is_known_before_any_connection_and_stays() {
        for (host, address) in [("localhost", "localhost:7"), ("::1", "[::1]:7"), ("[::1]", "[::1]:7")] {
            let advertiser = Advertiser::new(Some(host.into()), 7);
            advertiser.resolve_host().await;
            assert!(advertiser.subscribe().borrow().as_ref().unwrap().is_loopback());
            assert_eq!(choose(&advertiser, "192.0.2.1"), address);
        }
    }
}
