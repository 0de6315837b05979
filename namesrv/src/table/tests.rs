use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use apogee_remoting::bodies::TopicRoute;
use apogee_remoting::headers::RegistrationStep::{Begin, Change, Continue, End};

use super::*;

const TOPICS: [&str; 5] = ["a", "b", "c", "d", "e"];

fn topic(name: &str, queue_count: u32) -> TopicRoute {
    let permission = if queue_count == 0 { 0 } else { 6 };
    TopicRoute {
        read_queue_count: queue_count,
        write_queue_count: queue_count,
        permission,
        ..TopicRoute::withdrawn(name.into())
    }
}

fn header<'a>(name: &'a str, id: u64, address: &'a str) -> RegisterBroker<'a> {
    RegisterBroker { cluster: "cluster", name, id, address, ..RegisterBroker::default() }
}

fn listing(topics: impl IntoIterator<Item = TopicRoute>) -> TopicTable {
    TopicTable { topics: topics.into_iter().collect(), ..TopicTable::default() }
}

/// Registers the topics `a` and `b` as Apache's broker would.
fn join(table: &mut RouteTable, connection: u64, header: RegisterBroker<'_>, epoch: i64) {
    let mut topics = listing([topic("a", 1), topic("b", 1)]);
    topics.version.epoch = epoch;
    table.register(connection, &header, topics, Instant::now()).unwrap();
}

/// One connection's broker, as the model sees it.
#[derive(Clone)]
struct Process {
    name: &'static str,
    id: u64,
    address: String,
    heard_at: Instant,
    /// Queue counts by topic; `None` before the first full list has ended.
    topics: Option<BTreeMap<&'static str, u32>>,
    next_topics: Option<BTreeMap<&'static str, u32>>,
}

/// Searches all processes for every answer.
#[derive(Default)]
struct Model(BTreeMap<u64, Process>);

impl Model {
    fn register(
        &mut self,
        connection: u64,
        process: Process,
        step: RegistrationStep,
        change: (&'static str, u32),
    ) -> bool {
        if step == Begin {
            self.0.entry(connection).or_insert(process.clone()).next_topics = Some(BTreeMap::new());
        }
        let Some(known) = self.0.get_mut(&connection) else { return false };
        if known.next_topics.is_some() == (step == Change) {
            return false;
        }
        known.heard_at = process.heard_at;
        let topics = known.next_topics.as_mut().or(known.topics.as_mut()).unwrap();
        topics.insert(change.0, change.1);
        topics.retain(|_, queue_count| *queue_count > 0);
        if step == End {
            known.topics = known.next_topics.take();
        }
        true
    }

    /// The latest with this id, preferring one whose topics are known.
    fn holder(&self, name: &str, id: u64) -> Option<&Process> {
        let claims = || self.0.values().rev().filter(|process| (process.name, process.id) == (name, id));
        claims().find(|process| process.topics.is_some()).or(claims().next())
    }

    fn route(&self, topic: &str) -> Vec<(String, u32, BTreeMap<u64, String>)> {
        let queues = |name: &str| {
            let holders = || (0..2).filter_map(|id| self.holder(name, id));
            let queue_count = *holders().find_map(|holder| holder.topics.as_ref())?.get(topic)?;
            Some((
                name.to_owned(),
                queue_count,
                holders().map(|holder| (holder.id, holder.address.clone())).collect(),
            ))
        };
        ["x", "y"].into_iter().filter_map(queues).collect()
    }
}

#[test]
fn routes_agree_with_a_model() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut table, mut model, mut now) = (RouteTable::default(), Model::default(), Instant::now());
        for _ in 0..200 {
            // Two names with two ids each, and two processes that claim each of those.
            let connection = random.u64(0..8);
            let (name, id) = (["x", "y"][connection as usize % 2], connection / 2 % 2);
            let address = format!("host:{connection}");
            let key = MemberKey { name, address: &address, connection };
            let chosen = random.choice(TOPICS).unwrap();
            match random.u8(0..30) {
                0 => assert_eq!(table.disconnect(connection).len(), model.0.remove(&connection).iter().len()),
                1 => assert_eq!(table.unregister(key).len(), model.0.remove(&connection).iter().len()),
                2 => {
                    now += Duration::from_secs(random.u64(0..90));
                    table.expire(now);
                    model.0.retain(|_, process| now - process.heard_at <= Duration::from_secs(120));
                }
                3 => {
                    table.delete_topic(chosen, None);
                    for topics in model.0.values_mut().filter_map(|process| process.topics.as_mut()) {
                        topics.remove(chosen);
                    }
                }
                4..8 => {
                    table.hear_from(key, now);
                    model.0.entry(connection).and_modify(|process| process.heard_at = now);
                }
                _ => {
                    let (step, queue_count) =
                        (random.choice([Begin, Continue, End, Change]).unwrap(), random.u32(0..4));
                    let header = RegisterBroker { step: Some(step), ..header(name, id, &address) };
                    let outcome =
                        table.register(connection, &header, listing([topic(chosen, queue_count)]), now);
                    let process =
                        Process { name, id, address, heard_at: now, topics: None, next_topics: None };
                    assert_eq!(
                        outcome.is_ok(),
                        model.register(connection, process, step, (chosen, queue_count)),
                        "seed {seed}"
                    );
                }
            }
            assert_agree(&table, &model, seed);
        }
    }
}

fn assert_agree(table: &RouteTable, model: &Model, seed: u64) {
    for topic in TOPICS {
        let Route { queues, brokers, .. } = table.route(topic).unwrap_or_default();
        let found: Vec<_> = std::iter::zip(queues, brokers)
            .map(|(queues, broker)| (queues.broker_name, queues.write_queue_count, broker.addresses))
            .collect();
        assert_eq!(found, model.route(topic), "seed {seed}");
    }
    let listed = table.topics(None);
    let routable: BTreeSet<_> = TOPICS.into_iter().filter(|topic| !model.route(topic).is_empty()).collect();
    assert_eq!(listed.iter().map(|name| &**name).collect::<BTreeSet<_>>(), routable, "seed {seed}");
}

#[test]
fn a_restarted_broker_outlives_its_old_connection() {
    let mut table = RouteTable::default();
    let key = |connection| MemberKey { name: "x", address: "host:1", connection };
    join(&mut table, 1, header("x", 0, "host:1"), 0);
    join(&mut table, 2, header("x", 0, "host:1"), 0);
    assert!(table.rivals(key(2)).is_none());
    assert!(table.rivals(key(1)).is_some(), "if the old one speaks, both are alive");
    table.unregister(key(1));
    table.disconnect(1);
    assert!(table.route("a").is_some());
}

#[test]
fn a_master_of_an_earlier_election_cannot_take_over() {
    let mut table = RouteTable::default();
    join(&mut table, 1, header("x", 0, "elected:1"), 2);
    join(&mut table, 2, header("x", 0, "deposed:1"), 1);
    assert_eq!(table.route("a").unwrap().master_address("x"), Some("elected:1"));
    let [holder, _] = table.rivals(MemberKey { name: "x", address: "deposed:1", connection: 2 }).unwrap();
    assert_eq!(holder.address, "elected:1");
}

#[test]
fn an_address_has_one_id() {
    let mut table = RouteTable::default();
    for (connection, id) in [(1, 1), (1, 0), (2, 1)] {
        join(&mut table, connection, header("x", id, "host:1"), 0);
        assert_eq!(table.addresses("x").unwrap().addresses, [(id, "host:1".to_owned())].into());
    }
}

#[test]
fn a_lone_topic_from_an_unknown_broker_is_routed_but_not_taken_for_all() {
    let mut table = RouteTable::default();
    let key = MemberKey { name: "x", address: "host:1", connection: 1 };
    table.register(1, &header("x", 0, "host:1"), listing([topic("c", 1)]), Instant::now()).unwrap();
    assert!(table.route("c").is_some());
    assert_eq!(table.hear_from(key, Instant::now()), None);
    join(&mut table, 1, header("x", 0, "host:1"), 0);
    assert!(table.hear_from(key, Instant::now()).is_some());
    assert_eq!(table.topics(None).len(), 3);
}

#[test]
fn limits_are_named() {
    let mut table = RouteTable::default();
    let key = MemberKey { name: "x", address: "host:1", connection: 0 };
    assert!(table.admit(key, None, TOPICS_MAX + 1).unwrap_err().remark.contains("4000000 topics"));
    let member = || Member::new(1, &header("y", 0, "host:1"), Instant::now());
    table.by_name.insert("y".into(), std::iter::repeat_with(member).take(BROKERS_MAX).collect());
    assert!(table.admit(key, None, 0).unwrap_err().remark.contains("4096 brokers"));
}
