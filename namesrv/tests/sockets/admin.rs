//! What operators' tools ask for.

use apogee_client::TopicRoute;
use apogee_namesrv::{NameServer, StartError};
use apogee_remoting::bodies::TopicList;
use apogee_remoting::code::{request, response};
use apogee_remoting::headers::{self, RegisterBroker};

use crate::harness::{Server, assert_refused, master, topic, topic_names};

async fn two_clusters() -> Server {
    let server = Server::start();
    server
        .register(master("a"), &[TopicRoute { permission: 7, ..topic("orders") }, topic("payments")])
        .await
        .unwrap();
    let other = RegisterBroker { cluster: "spare", address: "127.0.0.1:2", ..master("b") };
    server.register(other, &[topic("orders"), topic("audit")]).await.unwrap();
    server
}

#[tokio::test]
async fn clusters_and_topics_are_listed() {
    let server = two_clusters().await;
    assert_eq!(server.topics().await, ["audit", "orders", "payments"]);
    let spare =
        server.ask(request::GET_TOPICS_BY_CLUSTER, &headers::Cluster { cluster: "spare" }).await.unwrap();
    assert_eq!(topic_names(&spare), ["audit", "orders"]);

    let system = server.ask(request::GET_SYSTEM_TOPIC_LIST_FROM_NS, &()).await.unwrap();
    assert_eq!(topic_names(&system), ["a", "b", "main", "spare"]);
    assert_eq!(
        serde_json::from_slice::<TopicList>(&system.body).unwrap().broker_address.unwrap(),
        "127.0.0.1:1"
    );

    let info = server.ask(request::GET_BROKER_CLUSTER_INFO, &()).await.unwrap();
    let info = str::from_utf8(&info.body).unwrap();
    assert!(info.contains(r#""b":{"brokerAddrs":{0:"127.0.0.1:2"}"#), "{info}");
    assert!(info.ends_with(r#""clusterAddrTable":{"main":["a"],"spare":["b"]}}"#), "{info}");
}

#[tokio::test]
async fn a_route_is_deleted_in_one_cluster_or_all() {
    let server = two_clusters().await;
    let delete = async |cluster| {
        server
            .ask(request::DELETE_TOPIC_IN_NAMESRV, &headers::DeleteRoute { topic: "orders", cluster })
            .await
            .unwrap()
    };
    delete(Some("main")).await;
    assert_eq!(server.brokers_of("orders").await, ["b"]);
    delete(None).await;
    assert_eq!(server.topics().await, ["audit", "payments"]);
}

#[tokio::test]
async fn write_permission_stays_off_until_it_is_restored() {
    let server = two_clusters().await;
    let broker = headers::BrokerName { cluster: None, name: "a" };
    let permissions = async |topic| -> Vec<u32> {
        server.client.route(topic).await.unwrap().queues.iter().map(|queues| queues.permission).collect()
    };
    let reply = server.ask(request::WIPE_WRITE_PERM_OF_BROKER, &broker).await.unwrap();
    assert_eq!(reply.header(), Ok(headers::WipeWritePermissionReply { topic_count: 2 }));
    server.register(master("a"), &[topic("new")]).await.unwrap();
    assert_eq!((permissions("orders").await, permissions("new").await), (vec![5, 6], vec![4]));

    let reply = server.ask(request::ADD_WRITE_PERM_OF_BROKER, &broker).await.unwrap();
    assert_eq!(reply.header(), Ok(headers::AddWritePermissionReply { topic_count: 3 }));
    assert_eq!(permissions("orders").await, [7, 6]);
}

#[tokio::test]
async fn other_requests_are_not_supported() {
    let refusal = Server::start().ask(request::SEND_MESSAGE, &()).await;
    assert_refused(refusal, response::REQUEST_CODE_NOT_SUPPORTED, "10");
}

#[tokio::test]
async fn a_taken_port_is_told_apart() {
    let server = Server::start();
    assert!(matches!(NameServer::bind(&server.config), Err(StartError::AddressInUse(_))));
}
