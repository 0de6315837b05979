//! Registration as Apache's brokers do it.

use apogee_remoting::bodies::DataVersion;
use apogee_remoting::bodies::fastjson::{self, Keys};
use apogee_remoting::code::{request, response};
use apogee_remoting::headers::{self, RegisterBroker};

use crate::harness::{Server, assert_refused, eventually, master, topic};

const BROKER: headers::Broker =
    headers::Broker { cluster: "main", name: "a", id: Some(0), address: "127.0.0.1:1" };

#[tokio::test]
async fn a_slave_is_told_of_its_master_and_stays_readable_without_it() {
    let server = Server::start();
    let topics = [topic("orders"), topic("broker.example")];
    server
        .register(RegisterBroker { replication_address: "127.0.0.1:2", ..master("a") }, &topics)
        .await
        .unwrap();
    let reply = server
        .register(RegisterBroker { id: 1, address: "127.0.0.1:3", ..master("a") }, &topics)
        .await
        .unwrap();
    let reply: headers::RegisterBrokerReply = reply.header().unwrap();
    assert_eq!(
        (reply.master_address, reply.master_replication_address),
        (Some("127.0.0.1:1"), Some("127.0.0.1:2"))
    );

    let members = server.ask(request::GET_BROKER_MEMBER_GROUP, &BROKER).await.unwrap();
    assert_eq!(
        str::from_utf8(&members.body).unwrap(),
        r#"{"brokerMemberGroup":{"brokerAddrs":{0:"127.0.0.1:1",1:"127.0.0.1:3"},"brokerName":"a","cluster":"main"}}"#
    );
    server.ask(request::UNREGISTER_BROKER, &BROKER).await.unwrap();
    let route = server.client.route("broker.example").await.unwrap();
    assert_eq!(route.brokers[0].addresses, [(1, "127.0.0.1:3".to_owned())].into());
}

#[tokio::test]
async fn a_silent_broker_expires_and_learns_of_it() {
    let server = Server::start();
    let has_changed = async |counter| {
        let version = fastjson::to_vec(&DataVersion { counter, ..DataVersion::default() }, Keys::Quoted);
        let reply = server
            .client
            .request(&server.addr, request::QUERY_DATA_VERSION, &BROKER, &version)
            .await
            .unwrap();
        reply.header::<headers::DataVersionReply>().unwrap().changed
    };
    let header = RegisterBroker { heartbeat_timeout_ms: Some(1000), ..master("a") };
    server.register(header, &[topic("orders"), topic("payments")]).await.unwrap();
    for _ in 0..15 {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        server.ask(request::BROKER_HEARTBEAT, &BROKER).await.unwrap();
    }
    assert!(!has_changed(0).await);
    assert!(has_changed(1).await);
    eventually(async || server.topics().await.is_empty()).await;
    assert!(has_changed(0).await);
}

#[tokio::test]
async fn a_closed_connection_takes_its_broker_along() {
    let mut server = Server::start();
    server.register(master("a"), &[topic("orders")]).await.unwrap();
    server.client = apogee_client::Client::new(vec![]);
    eventually(async || server.topics().await.is_empty()).await;
}

#[tokio::test]
async fn bad_registrations_are_refused_with_the_cause() {
    let server = Server::start();
    let long_name = "n".repeat(256);
    for (header, code, words) in [
        (RegisterBroker { body_crc: Some(1), ..master("a") }, response::SYSTEM_ERROR, "bodyCrc32"),
        (
            RegisterBroker { compressed: Some(true), ..master("a") },
            response::INVALID_PARAMETER,
            "compressedRegister=false",
        ),
        (RegisterBroker { address: "a,b:1", ..master("a") }, response::INVALID_PARAMETER, "host:port"),
        (RegisterBroker { cluster: "", ..master("a") }, response::INVALID_PARAMETER, "cluster name"),
        (master("two\nlines"), response::INVALID_PARAMETER, "control character"),
        (master(&long_name), response::INVALID_PARAMETER, "1 to 255"),
    ] {
        assert_refused(server.register(header, &[topic("orders")]).await, code, words);
    }
    let cut_short = server.client.request(&server.addr, request::REGISTER_BROKER, &master("a"), b"{\"").await;
    assert_refused(cut_short, response::INVALID_PARAMETER, "body is not valid");
    assert!(server.client.cluster_info().await.unwrap().brokers.is_empty());

    server.register(master("a"), &[topic("orders"), topic(&long_name)]).await.unwrap();
    assert_eq!(server.topics().await, ["orders"]);
}
