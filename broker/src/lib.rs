//! The broker: what producers, consumers and operators can do with a store.
//!
//! The operations take plain values and know no wire format. `remoting` only translates to and from them.
//! They run on the connection's task and never wait for the disk: one that would is run again on [`DiskPool`].
//!
//! Lock order: queue leases, then the clients, then the store.

mod chores;
mod clients;
mod consume;
mod disk_pool;
mod error;
mod groups;
mod lookup;
mod produce;
mod remoting;
mod server;
mod topics;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use apogee_config::BrokerConfig;
use apogee_store::Store;
use tokio::sync::watch;

use crate::clients::Clients;
use crate::consume::{Leases, Offsets, Pulls};
use crate::disk_pool::DiskPool;
use crate::groups::Groups;
use crate::lookup::Lookup;
use crate::produce::{Retries, Sends, Transactions};
use crate::topics::Topics;

pub use server::{Server, StartError, store_options};

/// The parts of a running broker. Only a protocol's handlers see all of them.
struct Broker {
    config: Arc<BrokerConfig>,
    store: Arc<Store>,
    disk_pool: DiskPool,
    /// The address in message ids.
    store_host: watch::Receiver<SocketAddr>,
    stopping: AtomicBool,
    topics: Arc<Topics>,
    groups: Arc<Groups>,
    clients: Arc<Clients>,
    sends: Sends,
    retries: Arc<Retries>,
    transactions: Transactions,
    pulls: Pulls,
    offsets: Arc<Offsets>,
    leases: Arc<Leases>,
    lookup: Lookup,
}

impl Broker {
    #[inline]
    fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }
}
