//! What operators ask about the clients.

use std::collections::BTreeMap;
use std::sync::Arc;

use apogee_store::QueueKey;
use tokio::time::Instant;

use super::roster::Conflict;
use super::{Client, Clients, ConnectionId, Link, Membership};

#[derive(Clone)]
pub(crate) struct ClientInfo {
    pub(crate) id: Arc<str>,
    pub(crate) link: Arc<dyn Link>,
    /// The time of its last heartbeat.
    pub(crate) heard: Instant,
}

impl Client {
    fn info(&self) -> ClientInfo {
        ClientInfo { id: self.id.clone(), link: self.link.clone(), heard: self.heard }
    }
}

impl Clients {
    pub(crate) fn online_groups(&self) -> Vec<Arc<str>> {
        self.online.lock().rosters.keys().cloned().collect()
    }

    /// The members of a group, the newest connection last.
    pub(crate) fn members(&self, group: &str) -> Vec<(ClientInfo, Membership)> {
        let online = self.online.lock();
        let members = online.rosters.get(group).into_iter().flat_map(|roster| roster.memberships());
        members
            .map(|(connection, membership)| (online.clients[&connection].info(), membership.clone()))
            .collect()
    }

    /// The id of the client on a connection, if it is a member of the group.
    pub(crate) fn member_id(&self, group: &str, connection: ConnectionId) -> Option<Arc<str>> {
        let online = self.online.lock();
        online
            .clients
            .get(&connection)
            .filter(|client| client.consumer_groups.contains(group))
            .map(|client| client.id.clone())
    }

    /// The producers of one group, or of all.
    pub(crate) fn producers(&self, group: Option<&str>) -> BTreeMap<Arc<str>, Vec<ClientInfo>> {
        let online = self.online.lock();
        let groups =
            online.producers.0.iter().filter(|(name, _)| group.is_none_or(|group| group == &***name));
        groups
            .map(|(name, connections)| {
                (name.clone(), connections.iter().map(|id| online.clients[id].info()).collect())
            })
            .collect()
    }

    /// The topics that members read with the group's offsets.
    pub(crate) fn shared_topics(&self, group: &str) -> Vec<Arc<str>> {
        self.with_roster(group, |roster| roster.filters().keys().cloned().collect()).unwrap_or_default()
    }

    pub(crate) fn groups_reading(&self, topic: &str) -> Vec<Arc<str>> {
        let online = self.online.lock();
        let reading = online.rosters.iter().filter(|(_, roster)| {
            roster.memberships().any(|(_, member)| member.subscriptions.contains_key(topic))
        });
        reading.map(|(group, _)| group.clone()).collect()
    }

    pub(crate) fn is_filtered(&self, group: &str, topic: &str) -> bool {
        let is_filtered = self.with_roster(group, |roster| {
            Some(roster.filters().get(topic)?.iter().all(|filter| !filter.accepts_all()))
        });
        is_filtered.flatten().unwrap_or(false)
    }

    /// The queues that wait at a message until the group's members agree.
    pub(crate) fn disputed_queues(&self, group: &str) -> Vec<QueueKey> {
        self.with_roster(group, |roster| roster.disputed_queues().collect()).unwrap_or_default()
    }

    pub(crate) fn conflicts(&self) -> Vec<(Arc<str>, Conflict)> {
        let online = self.online.lock();
        let all = online.rosters.iter().flat_map(|(group, roster)| {
            roster.conflicts().iter().map(move |conflict| (group.clone(), conflict.clone()))
        });
        all.collect()
    }
}
