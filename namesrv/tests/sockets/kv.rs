//! The KV table and its file.

use std::fs;

use apogee_client::ClientError;
use apogee_namesrv::NameServer;
use apogee_remoting::code::{request, response};
use apogee_remoting::headers::{KvEntry, KvKey, KvNamespace, KvReply};

use crate::harness::{Server, assert_refused, master, topic};

const NAMESPACE: &str = "ORDER_TOPIC_CONFIG";

async fn put(server: &Server, key: &str, value: &str) -> Result<(), ClientError> {
    server.ask(request::PUT_KV_CONFIG, &KvEntry { namespace: NAMESPACE, key, value }).await.map(drop)
}

async fn get(server: &Server, key: &str) -> Result<String, ClientError> {
    let reply = server.ask(request::GET_KV_CONFIG, &KvKey { namespace: NAMESPACE, key }).await?;
    Ok(reply.header::<KvReply>().unwrap().value.to_owned())
}

#[tokio::test]
async fn values_survive_a_restart_and_reach_routes_and_brokers() {
    let mut server = Server::start();
    put(&server, "orders", "a:2").await.unwrap();
    put(&server, "gone", "a:1").await.unwrap();
    server.ask(request::DELETE_KV_CONFIG, &KvKey { namespace: NAMESPACE, key: "gone" }).await.unwrap();
    let file = fs::read_to_string(&server.config.kv_config_path).unwrap();
    assert_eq!(file, r#"{"configTable":{"ORDER_TOPIC_CONFIG":{"orders":"a:2"}}}"#);

    server.stop().await;
    server.start_again();
    assert_eq!(get(&server, "orders").await.unwrap(), "a:2");
    assert_refused(get(&server, "gone").await, response::QUERY_NOT_FOUND, "no key gone");
    let list =
        server.ask(request::GET_KVLIST_BY_NAMESPACE, &KvNamespace { namespace: NAMESPACE }).await.unwrap();
    assert_eq!(*list.body, *br#"{"table":{"orders":"a:2"}}"#);
    assert_eq!(server.register(master("a"), &[topic("orders")]).await.unwrap().body, list.body);
    assert_eq!(server.client.route("orders").await.unwrap().ordered_queues.unwrap(), "a:2");
}

#[tokio::test]
async fn a_damaged_file_stops_the_start_and_is_named() {
    let mut server = Server::start();
    put(&server, "orders", "a:2").await.unwrap();
    server.stop().await;
    for damaged in ["", "{}", r#"{"configTable":{"ORD"#] {
        fs::write(&server.config.kv_config_path, damaged).unwrap();
        let error = NameServer::bind(&server.config).unwrap_err().to_string();
        assert!(error.contains("kvConfig.json is damaged"), "{error}");
    }
}

#[tokio::test]
async fn an_edit_that_is_refused_or_not_saved_changes_nothing() {
    let server = Server::start();
    put(&server, "orders", "old").await.unwrap();
    assert_refused(put(&server, "orders", &"v".repeat(65537)).await, response::INVALID_PARAMETER, "65536");
    fs::remove_file(&server.config.kv_config_path).unwrap();
    fs::create_dir(&server.config.kv_config_path).unwrap();
    assert_refused(put(&server, "orders", "new").await, response::SYSTEM_ERROR, "cannot write");
    assert_eq!(get(&server, "orders").await.unwrap(), "old");
}
