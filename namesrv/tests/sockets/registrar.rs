//! A broker stays in the routes of every name server.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use apogee_client::{BrokerIdentity, Client, ClientError};
use apogee_remoting::code::request;
use apogee_remoting::headers;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::harness::{Broker, Server, eventually, identity, topic};

fn eager(name: &str) -> BrokerIdentity {
    BrokerIdentity { period: Duration::from_millis(20), ..identity(name, 1) }
}

/// Makes the server forget a broker whose connection stays open.
async fn forget(server: &Server, name: &str) {
    let broker = headers::Broker { cluster: "main", name, id: Some(0), address: "127.0.0.1:1" };
    Client::new(vec![]).request(&server.addr, request::UNREGISTER_BROKER, &broker, &[]).await.unwrap();
}

#[tokio::test]
async fn two_masters_reach_two_name_servers() {
    let servers = [Server::start(), Server::start()];
    let addrs = [&*servers[0].addr, &servers[1].addr];
    let a = Broker::start(&addrs, identity("a", 1), &["orders"]).await;
    let b = Broker::start(&addrs, BrokerIdentity { host: Some("localhost".into()), ..identity("b", 2) }, &[])
        .await;
    assert_eq!(a.registrar.advertised().borrow().as_ref().unwrap().address, "127.0.0.1:1");
    assert_eq!(b.registrar.advertised().borrow().as_ref().unwrap().socket_addr.to_string(), "127.0.0.1:2");

    b.create("orders").await;
    for server in &servers {
        let route = server.client.route("orders").await.unwrap();
        assert_eq!(
            route.writable().map(|(_, address)| address).collect::<Vec<_>>(),
            ["127.0.0.1:1", "localhost:2"]
        );
    }
    a.delete("orders").await;
    for server in &servers {
        assert_eq!(server.brokers_of("orders").await, ["b"]);
    }
    b.registrar.stop().await;
    for server in &servers {
        assert_eq!(server.client.cluster_info().await.unwrap().clusters["main"], ["a".to_owned()].into());
    }
    drop(a);
    eventually(async || servers[0].client.cluster_info().await.unwrap().brokers.is_empty()).await;
}

#[tokio::test]
async fn a_restarted_name_server_never_denies_a_topic() {
    let mut server = Server::start();
    let client = server.client.clone();
    let broker = Broker::start(&[&server.addr], identity("a", 1), &["kept", "deleted"]).await;
    client.route("kept").await.unwrap();
    server.stop().await;
    broker.create("created").await;
    broker.delete("deleted").await;
    eventually(async || matches!(client.route("kept").await, Err(ClientError::Connect { .. }))).await;
    server.start_again();
    client.route("kept").await.unwrap();
    assert_eq!(server.topics().await, ["created", "kept"]);
}

#[tokio::test]
async fn heartbeats_send_topics_only_to_a_server_that_has_forgotten_them() {
    let server = Server::start();
    let broker = Broker::start(&[&server.addr], eager("a"), &["orders"]).await;
    broker.create("payments").await;
    tokio::time::sleep(Duration::from_millis(150)).await;
    assert_eq!(broker.full_registrations.load(Ordering::Relaxed), 1);
    forget(&server, "a").await;
    eventually(async || server.topics().await == ["orders", "payments"]).await;
}

#[tokio::test]
async fn a_change_restores_a_forgotten_broker_in_full() {
    let server = Server::start();
    let broker = Broker::start(&[&server.addr], identity("a", 1), &["orders"]).await;
    forget(&server, "a").await;
    broker.create("payments").await;
    assert_eq!(server.topics().await, ["orders", "payments"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn changes_and_full_registrations_interleave_without_loss() {
    let server = Server::start();
    let identity = BrokerIdentity { period: Duration::from_millis(1), ..identity("a", 1) };
    let broker = Broker::start(&[&server.addr], identity, &["kept", "bait"]).await;
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        // Deleting a route that the broker still has provokes a full registration.
        let bait = headers::DeleteRoute { topic: "bait", cluster: None };
        server.ask(request::DELETE_TOPIC_IN_NAMESRV, &bait).await.unwrap();
        let (name, creates) = (format!("t{}", random.u8(0..5)), random.bool());
        if creates {
            drop(broker.delete(&name));
            broker.create(&name).await;
        } else {
            drop(broker.create(&name));
            broker.delete(&name).await;
        }
        let listed = server.topics().await;
        assert!(listed.contains(&"kept".to_owned()));
        assert_eq!(listed.contains(&name), creates);
    }
    assert!(broker.full_registrations.load(Ordering::Relaxed) > 2);
}

#[tokio::test]
async fn a_duplicate_hides_the_first_broker_until_it_leaves() {
    let server = Server::start();
    let master =
        async || server.client.route("orders").await.unwrap().master_address("a").unwrap().to_owned();
    let _first = Broker::start(&[&server.addr], eager("a"), &["orders", "old"]).await;
    let second = Broker::start(&[&server.addr], identity("a", 2), &["orders"]).await;
    tokio::time::sleep(Duration::from_millis(100)).await;
    assert_eq!(master().await, "127.0.0.1:2");
    assert_eq!(server.topics().await, ["orders"]);
    second.registrar.stop().await;
    assert_eq!(master().await, "127.0.0.1:1");
}

/// Passes one connection on to `target`, except while the switch is true.
async fn freezable_proxy(target: String) -> (String, watch::Sender<bool>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (addr, (switch, mut frozen)) = (listener.local_addr().unwrap().to_string(), watch::channel(false));
    tokio::spawn(async move {
        let (mut near, mut far) =
            (listener.accept().await.unwrap().0, TcpStream::connect(target).await.unwrap());
        let mut copy = std::pin::pin!(tokio::io::copy_bidirectional(&mut near, &mut far));
        while frozen.wait_for(|frozen| !frozen).await.is_ok() {
            tokio::select! {
                biased;
                _ = frozen.changed() => {}
                _ = &mut copy => break,
            }
        }
    });
    (addr, switch)
}

#[tokio::test]
async fn a_frozen_name_server_delays_one_change_and_catches_up() {
    let (healthy, slow) = (Server::start(), Server::start());
    let (proxy_addr, frozen) = freezable_proxy(slow.addr.clone()).await;
    let broker = Broker::start(&[&proxy_addr, &healthy.addr], identity("a", 1), &[]).await;
    frozen.send_replace(true);
    broker.create("t0").await;
    let start = Instant::now();
    for name in ["t1", "t2", "t3"] {
        broker.create(name).await;
        assert_eq!(healthy.brokers_of(name).await, ["a"]);
    }
    assert!(start.elapsed() < Duration::from_secs(2));

    let client = Client::new(vec![proxy_addr, healthy.addr.clone()]).with_timeout(Duration::from_millis(500));
    client.route("t3").await.unwrap();

    frozen.send_replace(false);
    eventually(async || slow.topics().await.len() == 4).await;
    frozen.send_replace(true);
    tokio::time::timeout(Duration::from_secs(2), broker.registrar.stop()).await.unwrap();
}

#[tokio::test]
async fn a_name_server_that_is_down_or_silent_does_not_hold_up_the_start() {
    let (mut down, silent) = (Server::start(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    down.stop().await;
    let addrs = [&*down.addr, &silent.local_addr().unwrap().to_string()];
    let start = Broker::start(&addrs, identity("a", 1), &[]);
    let broker = tokio::time::timeout(Duration::from_secs(5), start).await.unwrap();
    tokio::time::timeout(Duration::from_secs(1), broker.create("orders")).await.unwrap();
}

#[tokio::test]
async fn a_hundred_thousand_topics_are_published_and_registered() {
    let mut server = Server::start();
    let broker = Broker::start(&[&server.addr], identity("a", 1), &[]).await;
    // Names this long make the whole table too large for one frame.
    for number in 0..100_000 {
        drop(broker.create(&format!("{number:0100}")));
    }
    let last = topic(&format!("{:0100}", 99_999)).name;
    eventually(async || server.client.route(&last).await.is_ok()).await;
    server.stop().await;
    server.start_again();
    eventually(async || server.client.route(&last).await.is_ok()).await;
    assert_eq!(server.topics().await.len(), broker.topics.lock().len());
}
