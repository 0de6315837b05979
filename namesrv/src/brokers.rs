//! The requests of brokers, and their departures.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use apogee_remoting::bodies::fastjson::{self, Keys};
use apogee_remoting::bodies::{
    BrokerAddresses, BrokerMembers, DataVersion, MASTER_ID, Registration, TopicTable,
};
use apogee_remoting::code::response;
use apogee_remoting::{Frame, Peer, Refusal, headers};
use parking_lot::RwLock;
use tokio::sync::watch;

use crate::kv::{Kv, ORDER_NAMESPACE};
use crate::limits::{check_address, check_name};
use crate::reply::{Reply, Responder};
use crate::table::{Member, MemberKey, RouteTable};
use crate::throttle::Throttle;

#[derive(Debug, Default)]
pub(crate) struct Brokers {
    pub(crate) table: RwLock<RouteTable>,
    /// Signalled when brokers or topics come, and when brokers go.
    pub(crate) changes: watch::Sender<()>,
    warnings: Throttle,
}

impl Brokers {
    pub(crate) fn register(
        &self,
        peer: &Peer,
        frame: &Frame<'_>,
        kv: &Kv,
        respond: Responder<'_>,
    ) -> Result<Reply, Refusal> {
        let header: headers::RegisterBroker = frame.header()?;
        self.add(peer, &header, &frame.body).inspect_err(|refusal| {
            self.warn(format!(
                "refused a registration from {}: {:.300}",
                peer.remote_addr().ip(),
                refusal.remark
            ));
        })?;
        // Apache's brokers learn from the reply which topics are ordered.
        let order_table = if header.step.is_none() { kv.namespace(ORDER_NAMESPACE) } else { None };
        let body = order_table.map(|table| fastjson::to_vec(&table, Keys::Quoted)).unwrap_or_default();

        let table = self.table.read();
        let master = table.holder(header.name, MASTER_ID).filter(|_| header.id != MASTER_ID);
        let fields = headers::RegisterBrokerReply {
            master_address: master.map(|master| &*master.address),
            master_replication_address: master.and_then(|master| master.replication_address.as_deref()),
            step_followed: header.step.map(|_| true),
        };
        respond.with(&fields, &body)
    }

    fn add(&self, peer: &Peer, header: &headers::RegisterBroker<'_>, body: &[u8]) -> Result<(), Refusal> {
        let mut topics = read_registration(header, body)?;
        // One odd topic must not cost a broker the routes of all its others.
        topics.topics.retain(|topic| {
            let left_out = |refusal: &Refusal| {
                self.warn(format!("left out a topic of the broker {}: {}", header.name, refusal.remark));
            };
            check_name("topic name", &topic.name).inspect_err(left_out).is_ok()
        });
        let key = MemberKey { name: header.name, address: header.address, connection: peer.id() };
        let joined = self.table.write().register(peer.id(), header, topics, Instant::now())?;
        self.changes.send_replace(());
        if let Some(member) = self.table.read().member(key).filter(|_| joined) {
            tracing::info!("{member} has joined; topics: {}", member.topic_count());
        }
        self.warn_of_rival(key);
        Ok(())
    }

    pub(crate) fn unregister(
        &self,
        peer: &Peer,
        frame: &Frame<'_>,
        respond: Responder<'_>,
    ) -> Result<Reply, Refusal> {
        let gone = self.table.write().unregister(member_key(peer, frame)?);
        self.announce_departure(gone, "it unregistered");
        respond.done()
    }

    pub(crate) fn heartbeat(
        &self,
        peer: &Peer,
        frame: &Frame<'_>,
        respond: Responder<'_>,
    ) -> Result<Reply, Refusal> {
        self.hear_from(member_key(peer, frame)?);
        respond.done()
    }

    /// A heartbeat whose reply tells the broker whether to register again.
    pub(crate) fn compare_version(
        &self,
        peer: &Peer,
        frame: &Frame<'_>,
        respond: Responder<'_>,
    ) -> Result<Reply, Refusal> {
        let theirs: DataVersion = fastjson::from_slice(&frame.body)?;
        let ours = self.hear_from(member_key(peer, frame)?);
        let body = ours.map(|version| fastjson::to_vec(&version, Keys::Quoted)).unwrap_or_default();
        respond.with(&headers::DataVersionReply { changed: ours != Some(theirs) }, &body)
    }

    pub(crate) fn members(&self, frame: &Frame<'_>, respond: Responder<'_>) -> Result<Reply, Refusal> {
        let headers::BrokerName { cluster, name } = frame.header()?;
        check_name("broker name", name)?;
        let members = self.table.read().addresses(name).unwrap_or_else(|| BrokerAddresses {
            cluster: cluster.unwrap_or_default().to_owned(),
            name: name.to_owned(),
            ..BrokerAddresses::default()
        });
        respond.json(&BrokerMembers { members })
    }

    pub(crate) fn disconnect(&self, peer: &Peer) {
        let gone = self.table.write().disconnect(peer.id());
        self.announce_departure(gone, "its connection closed");
    }

    pub(crate) async fn expire_every(&self, interval: Duration) -> Infallible {
        loop {
            tokio::time::sleep(interval).await;
            let gone = self.table.write().expire(Instant::now());
            self.announce_departure(gone, "its heartbeats stopped");
        }
    }

    fn hear_from(&self, key: MemberKey<'_>) -> Option<DataVersion> {
        let version = self.table.write().hear_from(key, Instant::now());
        self.warn_of_rival(key);
        version
    }

    /// The members' topics are freed here, outside the table's lock.
    fn announce_departure(&self, gone: Vec<Member>, cause: &str) {
        for member in gone {
            tracing::info!("{member} has left: {cause}");
            self.changes.send_replace(());
        }
    }

    fn warn_of_rival(&self, key: MemberKey<'_>) {
        if let Some([holder, other]) = self.table.read().rivals(key) {
            self.warn(format!(
                "{holder} hides another broker with the same name and id at {}; if both are meant to run, \
                 give each its own brokerName or brokerId",
                other.address
            ));
        }
    }

    fn warn(&self, warning: String) {
        if self.warnings.allows(&warning, Instant::now()) {
            tracing::warn!("{warning}");
        }
    }
}

fn member_key<'a>(peer: &Peer, frame: &'a Frame<'_>) -> Result<MemberKey<'a>, Refusal> {
    let headers::Broker { name, address, .. } = frame.header()?;
    Ok(MemberKey { name, address, connection: peer.id() })
}

fn read_registration(header: &headers::RegisterBroker<'_>, body: &[u8]) -> Result<TopicTable, Refusal> {
    check_name("cluster name", header.cluster)?;
    check_name("broker name", header.name)?;
    check_address(header.address)?;
    if !header.replication_address.is_empty() {
        check_address(header.replication_address)?;
    }
    if header.body_crc.is_some_and(|crc| crc != 0 && crc != Registration::crc(body)) {
        return Err(Refusal::new(response::SYSTEM_ERROR, "the body does not match bodyCrc32"));
    }
    if header.compressed == Some(true) {
        return Err(Refusal::invalid(
            "compressed registrations are not supported; set compressedRegister=false on the broker, and \
             enableSplitRegistration=true if its topics do not fit in one frame",
        ));
    }
    if body.is_empty() {
        Ok(TopicTable::default())
    } else {
        Ok(fastjson::from_slice::<Registration>(body)?.table)
    }
}
