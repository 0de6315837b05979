//! The registered brokers and their topics. No I/O, and time comes in as an argument.
//!
//! A registration belongs to the connection that made it, and keeps its own topics. So the close of an old
//! connection cannot remove a broker that has restarted, and two brokers that claim one name and id do not
//! take turns: one hides the other for as long as it stays.
//!
//! The members of a broker name are never empty and always in order of [`Member::rank`]. The first, normally
//! the master, supplies the topics; the first with each id supplies that id's address.

mod member;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use apogee_remoting::Refusal;
use apogee_remoting::bodies::{BrokerAddresses, ClusterInfo, DataVersion, Route, TopicTable};
use apogee_remoting::code::response;
use apogee_remoting::headers::{RegisterBroker, RegistrationStep};
use foldhash::HashSet;

use crate::limits::{BROKERS_MAX, TOPICS_MAX};
pub(crate) use member::Member;

/// Tells one member from all others.
#[derive(Debug, Clone, Copy)]
pub(crate) struct MemberKey<'a> {
    pub(crate) name: &'a str,
    pub(crate) address: &'a str,
    /// Higher for a later connection.
    pub(crate) connection: u64,
}

impl MemberKey<'_> {
    fn names(&self, member: &Member) -> bool {
        member.connection == self.connection && self.has_address_of(member)
    }

    fn has_address_of(&self, member: &Member) -> bool {
        member.address == self.address && member.name == self.name
    }
}

#[derive(Debug, Default)]
pub(crate) struct RouteTable {
    by_name: BTreeMap<String, Vec<Member>>,
}

impl RouteTable {
    /// True if this is the first time that the member's topics are all known.
    pub(crate) fn register(
        &mut self,
        connection: u64,
        header: &RegisterBroker<'_>,
        topics: TopicTable,
        now: Instant,
    ) -> Result<bool, Refusal> {
        let key = MemberKey { name: header.name, address: header.address, connection };
        self.admit(key, header.step, topics.topics.len())?;
        let members = self.by_name.entry(header.name.to_owned()).or_default();
        let index = members.iter().position(|member| key.names(member)).unwrap_or_else(|| {
            members.push(Member::new(connection, header, now));
            members.len() - 1
        });
        let was_complete = members[index].complete;
        members[index].update(header, topics, now);
        let joined = members[index].complete && !was_complete;
        if joined {
            // A master that returns as a slave must stop getting sends, even if its old connection lingers.
            members.retain(|old| {
                !(old.connection < connection && key.has_address_of(old) && old.id != header.id)
            });
        }
        members.sort_by_key(Member::rank);
        Ok(joined)
    }

    fn admit(
        &self,
        key: MemberKey<'_>,
        step: Option<RegistrationStep>,
        topic_count: usize,
    ) -> Result<(), Refusal> {
        let refuse = |remark: &str| Err(Refusal::new(response::SYSTEM_ERROR, remark));
        let member = self.member(key);
        let is_in_order = match step {
            None | Some(RegistrationStep::Begin) => true,
            Some(RegistrationStep::Continue | RegistrationStep::End) => {
                member.is_some_and(Member::is_listing)
            }
            Some(RegistrationStep::Change) => member.is_some_and(|member| !member.is_listing()),
        };
        if !is_in_order {
            refuse("the broker must first register in full")
        } else if member.is_none() && self.members().count() >= BROKERS_MAX {
            refuse(&format!("the name server has reached its limit of {BROKERS_MAX} brokers"))
        } else if self.members().map(Member::stored_topic_count).sum::<usize>() + topic_count > TOPICS_MAX {
            refuse(&format!("the name server has reached its limit of {TOPICS_MAX} topics over all brokers"))
        } else {
            Ok(())
        }
    }

    /// Keeps a member from expiring, and gives the version of its topics.
    pub(crate) fn hear_from(&mut self, key: MemberKey<'_>, now: Instant) -> Option<DataVersion> {
        let member = self.by_name.get_mut(key.name)?.iter_mut().find(|member| key.names(member))?;
        member.heard_at = now;
        member.version
    }

    /// Spares a successor at the same address that has connected since.
    pub(crate) fn unregister(&mut self, key: MemberKey<'_>) -> Vec<Member> {
        self.remove(|member| key.has_address_of(member) && member.connection <= key.connection)
    }

    pub(crate) fn disconnect(&mut self, connection: u64) -> Vec<Member> {
        self.remove(|member| member.connection == connection)
    }

    pub(crate) fn expire(&mut self, now: Instant) -> Vec<Member> {
        self.remove(|member| now.saturating_duration_since(member.heard_at) > member.heartbeat_timeout)
    }

    fn remove(&mut self, is_gone: impl Fn(&Member) -> bool) -> Vec<Member> {
        let mut gone = Vec::new();
        self.by_name.retain(|_, members| {
            gone.extend(members.extract_if(.., |member| is_gone(member)));
            !members.is_empty()
        });
        gone
    }

    pub(crate) fn delete_topic(&mut self, topic: &str, cluster: Option<&str>) {
        for member in self.by_name.values_mut().flatten() {
            if cluster.is_none_or(|cluster| member.cluster == cluster) {
                member.forget_topic(topic);
            }
        }
    }

    /// Gives the number of topics that this concerns.
    pub(crate) fn set_writable(&mut self, name: &str, writable: bool) -> usize {
        let Some(members) = self.by_name.get_mut(name) else { return 0 };
        for member in members.iter_mut() {
            member.writable = writable;
        }
        members[0].topic_count()
    }

    pub(crate) fn route(&self, topic: &str) -> Option<Route> {
        let (queues, brokers): (Vec<_>, _) = self
            .by_name
            .values()
            .filter_map(|members| Some((members[0].queues(topic)?, addresses(members))))
            .unzip();
        (!queues.is_empty()).then(|| Route { queues, brokers, ..Route::default() })
    }

    pub(crate) fn topics(&self, cluster: Option<&str>) -> Vec<Arc<str>> {
        let leaders = self.by_name.values().map(|members| &members[0]);
        let in_cluster = leaders.filter(|leader| cluster.is_none_or(|cluster| leader.cluster == cluster));
        let topics: HashSet<_> = in_cluster.flat_map(Member::topic_names).collect();
        topics.into_iter().cloned().collect()
    }

    pub(crate) fn cluster_info(&self) -> ClusterInfo {
        let mut info = ClusterInfo::default();
        for broker in self.by_name.values().map(|members| addresses(members)) {
            info.clusters.entry(broker.cluster.clone()).or_default().insert(broker.name.clone());
            info.brokers.insert(broker.name.clone(), broker);
        }
        info
    }

    pub(crate) fn addresses(&self, name: &str) -> Option<BrokerAddresses> {
        self.by_name.get(name).map(|members| addresses(members))
    }

    pub(crate) fn member(&self, key: MemberKey<'_>) -> Option<&Member> {
        self.by_name.get(key.name)?.iter().find(|member| key.names(member))
    }

    /// The member to which clients are sent for this name and id.
    pub(crate) fn holder(&self, name: &str, id: u64) -> Option<&Member> {
        self.by_name.get(name)?.iter().find(|member| member.id == id)
    }

    /// For a member that has just spoken: it and another with its name and id, in order of rank. An earlier
    /// connection with the same address does not count, being most likely its own from before a restart.
    pub(crate) fn rivals(&self, key: MemberKey<'_>) -> Option<[&Member; 2]> {
        let member = self.member(key).filter(|member| member.complete)?;
        let rival = self.by_name[key.name].iter().find(|other| {
            other.id == member.id && (other.address != member.address || other.connection > member.connection)
        })?;
        Some(if member.rank() < rival.rank() { [member, rival] } else { [rival, member] })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    /// Whether there are brokers, and all have given their topics.
    pub(crate) fn is_settled(&self) -> bool {
        !self.is_empty() && self.members().all(|member| member.complete)
    }

    fn members(&self) -> impl Iterator<Item = &Member> {
        self.by_name.values().flatten()
    }
}

fn addresses(members: &[Member]) -> BrokerAddresses {
    let mut addresses = BTreeMap::new();
    for member in members {
        addresses.entry(member.id).or_insert_with(|| member.address.clone());
    }
    BrokerAddresses { addresses, name: members[0].name.clone(), cluster: members[0].cluster.clone() }
}
