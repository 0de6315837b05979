//! The online members of one consumer group, each with its own subscriptions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use apogee_store::QueueKey;
use foldhash::HashMap;
use tokio::sync::watch;
use tokio::time::Instant;

use super::{ConnectionId, Link};
use crate::consume::{Filter, Pull, Selection};

/// How often a disagreement that lasts is logged again.
const REMINDER_INTERVAL: Duration = Duration::from_secs(60);
/// A queue counts as waiting for this long after a pull last found it so.
const DISPUTE_LIFETIME: Duration = Duration::from_secs(30);
/// How many members a warning names for each side.
const NAMES_MAX: usize = 5;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Subscription {
    pub(crate) filter: Arc<Filter>,
    /// False for the `*` that a plain pull consumer reports whatever it pulls with.
    pub(crate) is_binding: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Membership {
    /// A broadcasting member keeps its own offsets, so it cannot disagree with anyone.
    pub(crate) is_broadcasting: bool,
    pub(crate) is_push: bool,
    pub(crate) start: Start,
    /// Whether the group wants to hear of changes in its membership.
    pub(crate) wants_notices: bool,
    pub(crate) subscriptions: BTreeMap<Arc<str>, Subscription>,
}

/// Where a consumer asks to start in a queue in which its group has no offset.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Start {
    First,
    Last,
    Time,
}

/// Something that the members of a group should agree on and do not.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Conflict {
    /// Two connections use one client id. Otherwise, subscriptions to a topic differ.
    pub(crate) is_shared_id: bool,
    /// The topic, or the id.
    pub(crate) subject: Arc<str>,
    /// The first few members that are involved.
    pub(crate) client_ids: Vec<String>,
    pub(crate) description: String,
}

struct Member {
    client_id: Arc<str>,
    link: Arc<dyn Link>,
    membership: Membership,
}

impl Member {
    /// The subscriptions that the group's shared offsets must respect.
    fn binding(&self) -> impl Iterator<Item = (&Arc<str>, &Arc<Filter>)> {
        let subscriptions = self.membership.subscriptions.iter();
        subscriptions
            .filter(|(_, subscription)| subscription.is_binding && !self.membership.is_broadcasting)
            .map(|(topic, subscription)| (topic, &subscription.filter))
    }
}

pub(super) struct Roster {
    group: Arc<str>,
    members: BTreeMap<ConnectionId, Member>,
    /// For each topic, the different filters of the members that share offsets.
    filters: HashMap<Arc<str>, Vec<Arc<Filter>>>,
    /// The queues that wait at a message because of them: the offset, and when that was last seen.
    disputes: HashMap<QueueKey, (u64, Instant)>,
    conflicts: Vec<Conflict>,
    warned: Instant,
    changed: watch::Sender<()>,
}

impl Roster {
    pub(super) fn new(group: Arc<str>) -> Self {
        Self {
            group,
            members: BTreeMap::new(),
            filters: HashMap::default(),
            disputes: HashMap::default(),
            conflicts: Vec::new(),
            warned: Instant::now(),
            changed: watch::Sender::new(()),
        }
    }

    pub(super) fn join(
        &mut self,
        connection: ConnectionId,
        client_id: &Arc<str>,
        link: &Arc<dyn Link>,
        membership: Membership,
    ) {
        let old = self
            .members
            .get(&connection)
            .filter(|old| old.client_id == *client_id)
            .map(|old| &old.membership);
        if old == Some(&membership) {
            return;
        }
        let shares_anew = old.is_none_or(|old| old.subscriptions.keys().ne(membership.subscriptions.keys()));
        self.members
            .insert(connection, Member { client_id: client_id.clone(), link: link.clone(), membership });
        self.review();
        if shares_anew {
            self.ask_to_rebalance();
        }
    }

    /// Gives the number of members that are left.
    pub(super) fn leave(&mut self, connection: ConnectionId) -> usize {
        if self.members.remove(&connection).is_some() {
            self.review();
            self.ask_to_rebalance();
        }
        self.members.len()
    }

    pub(super) fn ask_to_rebalance(&self) {
        for member in self.members.values().filter(|member| member.membership.wants_notices) {
            member.link.ask_to_rebalance(&self.group);
        }
    }

    /// An id that is used twice is listed once. Listed twice, it would leave a share of the queues to nobody.
    pub(super) fn member_ids(&self) -> Vec<String> {
        let ids: BTreeSet<_> = self.members.values().map(|member| &*member.client_id).collect();
        ids.into_iter().map(str::to_owned).collect()
    }

    pub(super) fn starts_at_a_time(&self) -> bool {
        self.members
            .values()
            .any(|member| member.membership.is_push && member.membership.start == Start::Time)
    }

    pub(super) fn memberships(&self) -> impl Iterator<Item = (ConnectionId, &Membership)> {
        self.members.iter().map(|(connection, member)| (*connection, &member.membership))
    }

    pub(super) fn filters(&self) -> &HashMap<Arc<str>, Vec<Arc<Filter>>> {
        &self.filters
    }

    pub(super) fn disputed_queues(&self) -> impl Iterator<Item = QueueKey> {
        self.disputes.keys().copied()
    }

    pub(super) fn conflicts(&self) -> &[Conflict] {
        &self.conflicts
    }

    pub(super) fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub(super) fn filter_of(&self, connection: ConnectionId, topic: &str) -> Option<&Arc<Filter>> {
        Some(&self.members.get(&connection)?.membership.subscriptions.get(topic)?.filter)
    }

    pub(super) fn begin_pull(&mut self, pull: &Pull<&str>, key: QueueKey) -> Option<(Selection, bool)> {
        let own = pull.filter.as_ref().or_else(|| self.filter_of(pull.connection, pull.topic))?.clone();
        let is_broadcasting =
            self.members.get(&pull.connection).is_some_and(|member| member.membership.is_broadcasting);
        let shared = self.filters.get(pull.topic).filter(|_| !is_broadcasting).into_iter().flatten();
        let rivals =
            shared.filter(|filter| !Arc::ptr_eq(filter, &own) && ***filter != *own).cloned().collect();
        if self.disputes.get(&key).is_some_and(|(offset, _)| pull.offset > *offset as i64) {
            self.disputes.remove(&key);
        }
        Some((Selection { own, rivals }, is_broadcasting))
    }

    pub(super) fn note_dispute(&mut self, pull: &Pull<&str>, key: QueueKey, offset: u64) {
        if self.disputes.insert(key, (offset, Instant::now())).is_none_or(|(known, _)| known != offset) {
            let puller =
                self.members.get(&pull.connection).map_or("its consumer", |member| &member.client_id);
            tracing::warn!(
                "queue {} of {} waits at offset {offset} until the members of {} agree: \
                 {puller:?} rejects the message there, and another member wants it",
                pull.queue_id,
                pull.topic,
                self.group
            );
        }
    }

    pub(super) fn remind(&mut self) {
        self.disputes.retain(|_, (_, seen)| seen.elapsed() < DISPUTE_LIFETIME);
        if self.warned.elapsed() >= REMINDER_INTERVAL {
            self.warn();
        }
    }

    /// Works out again what the members subscribe to, and where they differ.
    fn review(&mut self) {
        // For each topic, each different filter and who has it.
        let mut sides: BTreeMap<&Arc<str>, Vec<Side<'_>>> = BTreeMap::new();
        for member in self.members.values() {
            for (topic, filter) in member.binding() {
                let sides = sides.entry(topic).or_default();
                match sides.iter_mut().find(|side| side.filter == filter) {
                    Some(side) => side.client_ids.push(&member.client_id),
                    None => sides.push(Side { filter, client_ids: vec![&member.client_id] }),
                }
            }
        }
        let mut conflicts = self.shared_ids();
        conflicts.extend(sides.iter().filter_map(|(topic, sides)| self.conflict_over(topic, sides)));
        let filters_of = |sides: &[Side<'_>]| sides.iter().map(|side| side.filter.clone()).collect();
        self.filters = sides.iter().map(|(&topic, sides)| (topic.clone(), filters_of(sides))).collect();
        self.changed.send_replace(());

        if conflicts != self.conflicts {
            if conflicts.is_empty() {
                self.disputes.clear();
                tracing::info!("the members of {} agree again", self.group);
            }
            self.conflicts = conflicts;
            self.warn();
        }
    }

    fn conflict_over(&self, topic: &str, sides: &[Side<'_>]) -> Option<Conflict> {
        let absent: Vec<_> = (self.members.values())
            .filter(|member| {
                member.binding().next().is_some() && !member.membership.subscriptions.contains_key(topic)
            })
            .map(|member| &*member.client_id)
            .collect();
        if sides.len() == 1 && absent.is_empty() {
            return None;
        }
        let mut parts: Vec<_> = sides
            .iter()
            .map(|side| format!("with {} by {}", side.filter, some_of(&side.client_ids)))
            .collect();
        if !absent.is_empty() {
            parts.push(format!("not by {}, whose share of its queues waits", some_of(&absent)));
        }
        let involved = sides
            .iter()
            .map(|side| &side.client_ids)
            .chain([&absent])
            .flat_map(|ids| ids.iter().take(NAMES_MAX));
        Some(Conflict {
            is_shared_id: false,
            subject: topic.into(),
            client_ids: involved.map(|&id| id.to_owned()).collect(),
            description: format!("{topic:?} is read {}", parts.join(", and ")),
        })
    }

    fn shared_ids(&self) -> Vec<Conflict> {
        let mut first_seen = HashMap::default();
        let twice = self.members.values().filter_map(|member| {
            let (id, second) = (&member.client_id, member.link.address());
            let first = first_seen.insert(id, second)?;
            let description =
                format!("{first} and {second} share the client id {id:?}, and so the same queues");
            Some(Conflict {
                is_shared_id: true,
                subject: id.clone(),
                client_ids: vec![id.to_string()],
                description,
            })
        });
        twice.collect()
    }

    fn warn(&mut self) {
        self.warned = Instant::now();
        let waiting = match self.disputes.len() {
            0 => String::new(),
            count => format!("; queues stopped at a message: {count}"),
        };
        for Conflict { description, .. } in self.conflicts.iter().take(NAMES_MAX) {
            tracing::warn!("the members of {} disagree: {description}{waiting}", self.group);
        }
    }
}

struct Side<'a> {
    filter: &'a Arc<Filter>,
    client_ids: Vec<&'a str>,
}

fn some_of(client_ids: &[&str]) -> String {
    let named: Vec<_> = client_ids.iter().take(NAMES_MAX).map(|id| format!("{id:?}")).collect();
    match client_ids.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}
