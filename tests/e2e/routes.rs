//! When a topic can be found through the name server.

use apogee_remoting::code::response::*;
use tempfile::TempDir;

use crate::harness::request::*;
use crate::harness::*;

fn brokers_with(name_server: &NameServer, topic: &str) -> Vec<String> {
    let route = name_server.connect().call(route(topic));
    let brokers =
        if route.code() == SUCCESS { route.json()["queueDatas"].take() } else { return Vec::new() };
    let mut names: Vec<_> = brokers
        .as_array()
        .unwrap()
        .iter()
        .map(|queues| queues["brokerName"].as_str().unwrap().into())
        .collect();
    names.sort();
    names
}

#[test]
fn a_topic_is_routable_once_its_creation_is_acknowledged() {
    let broker = Broker::start(&[]);
    let mut client = broker.connect();
    for (topic, request) in [
        ("explicit", create_topic("explicit", 2)),
        ("sent-to", send("sent-to", "x")),
        ("old-java", send("old-java", "x").with("c", "AUTO_CREATE_TOPIC_KEY")),
        (RETRY_TOPIC, heartbeat("a", consumer(&[(TOPIC, "*")]))),
    ] {
        client.ok(request);
        assert_eq!(brokers_with(&broker.name_server, topic), ["broker-a"], "{topic}");
        client.ok(delete_topic(topic));
        broker.name_server.connect().refused(route(topic), TOPIC_NOT_EXIST, "");
    }
}

#[test]
fn a_topic_made_by_a_send_appears_on_the_brokers_that_allow_that() {
    let broker = Broker::start(&[]);
    let _others = [("broker-b", true), ("broker-c", false)].map(|(name, creates)| {
        let home = TempDir::new().unwrap();
        let settings = [format!("brokerName={name}"), format!("autoCreateTopicEnable={creates}")];
        (Program::start(broker.name_server.broker_command(&home).args(settings)), home)
    });
    wait_until("all brokers", || brokers_with(&broker.name_server, "DefaultCluster").len() == 3);
    broker.connect().ok(send(TOPIC, "x"));
    wait_until("the topic to spread", || {
        brokers_with(&broker.name_server, TOPIC) == ["broker-a", "broker-b"]
    });
}

#[test]
fn a_restarted_name_server_learns_every_topic_at_once() {
    // On a port outside the system's own range, nothing else can take it between the two runs.
    let home = TempDir::new().unwrap();
    let port = wait_for("a free port", || {
        std::net::TcpListener::bind(("127.0.0.1", fastrand::u16(20_000..30_000))).ok()?.local_addr().ok()
    });
    let start = || Program::start(mqnamesrv(home.path()).arg(format!("listenPort={}", port.port())));
    let mut name_server = start();
    name_server.address_after("ready on");
    let mut command = mqbroker(home.path());
    command.args(["-n", &port.to_string(), "listenPort=0", "mappedFileSizeCommitLog=65536"]);
    let mut broker = Program::start(command.arg("registerNameServerPeriod=60000"));
    Connection::open(broker.address_after("listening")).ok(create_topic(TOPIC, 4));

    name_server.kill();
    name_server = start();
    let mut client = Connection::open(name_server.address_after("ready on"));
    wait_until("the route", || client.call(route(TOPIC)).code() == SUCCESS);
}
