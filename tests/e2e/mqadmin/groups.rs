//! Consumer groups: settings, progress, members and dead letters.

use std::io::Write;

use apogee_remoting::code::request::{GET_CONSUMER_RUNNING_INFO, UPDATE_CONSUMER_OFFSET};
use apogee_remoting::code::response::SUCCESS;
use serde_json::json;

use super::{Mqadmin, column};
use crate::harness::{Broker, Program, RETRY_TOPIC, TOPIC, request};

#[test]
fn an_update_keeps_the_settings_that_it_does_not_name() {
    let broker = Broker::start(&[]);
    let admin = Mqadmin::of(&broker);
    admin.text("updateSubGroup -c DefaultCluster -g billing -r 3");
    admin.text("updateSubGroup --groupName billing -s false");
    assert_eq!(admin.rows("getConsumerConfig -g billing")[1], "billing broker-a false true false 3 1");
    admin.fails("getConsumerConfig -g biling", 1, &["no consumer group biling"]);
}

#[test]
fn progress_follows_resets_and_a_dry_run_changes_nothing() {
    let (broker, mut client) = Broker::with_topic(&[]);
    let admin = Mqadmin::of(&broker);
    admin.text("updateSubGroup -g billing");
    client.ok(request::send_batch(TOPIC, &[("x", ""); 5]));
    client.ok(request::about_queue(UPDATE_CONSUMER_OFFSET, TOPIC).with("commitOffset", 2));
    let lag = || admin.json("consumerProgress -g billing")["lag"].clone();
    assert_eq!(lag(), 3);
    assert_eq!(column(&admin.json("consumerProgress"), "lag"), json!([3]));
    assert!(admin.rows("topicList -c").contains(&"orders DefaultCluster billing".to_owned()));
    let traffic = &admin.json("statsAll -a")["orders"];
    assert_eq!(json!([traffic["inLastDay"], traffic["groups"]["billing"]["lag"]]), json!([5, 3]));

    let preview = admin.rows("skipAccumulatedMessage -g billing -t orders --dryRun");
    assert_eq!(preview[1], "broker-a 0 2 5 0 3");
    admin.text("resetOffsetByTime -g billing -t orders -s 'in 1h' -f false");
    assert_eq!(lag(), 3);
    assert!(admin.text("resetOffsetByTime -g billing -t orders -s '1h ago'").contains("replays 2 messages"));
    assert_eq!(lag(), 5);
    admin.text("resetOffsetByTime -g billing -t orders -q 0 -o 4");
    assert_eq!(lag(), 1);
    admin.text("skipAccumulatedMessage -g billing -t orders");
    assert_eq!(lag(), 0);

    admin.fails("resetOffsetByTime -g billing -t orders -q 0 -o 6", 1, &["outside the queue"]);
    admin.fails("skipAccumulatedMessage -g biling -t orders", 1, &["no consumer group biling"]);
    admin.fails("consumerProgress -g biling", 1, &["no consumer group biling"]);
}

#[test]
fn members_are_listed_and_asked() {
    let (broker, mut client) = Broker::with_topic(&[]);
    let admin = Mqadmin::of(&broker);
    admin.text("updateSubGroup -g billing");
    admin.fails("consumerConnection -g billing", 1, &["no member"]);
    admin.fails("producerConnection -g shop -t orders", 1, &["no producer"]);

    let mut producer = broker.connect();
    producer.ok(request::producer_heartbeat());
    client.ok(request::heartbeat("worker", request::consumer(&[(TOPIC, "red || blue")])));
    let rows = admin.rows("consumerConnection -g billing");
    assert_eq!(rows[1], format!("worker {} JAVA 5.5.1", client.socket.local_addr().unwrap()));
    assert!(rows.contains(&"orders TAG red || blue".to_owned()), "{rows:?}");
    for line in ["producerConnection", "producerConnection -g shop -t orders"] {
        assert_eq!(column(&admin.json(line), "clientId"), json!(["till"]));
    }
    admin.fails("consumerStatus -g billing -i nobody", 1, &["nobody is not connected"]);

    let mut status = Program::start(&mut admin.command("consumerStatus -g billing --json"));
    let info = r#"{"mqTable":{{"brokerName":"broker-a","queueId":1,"topic":"orders"}:{"commitOffset":7,"cachedMsgCount":2}}}"#;
    let mut reply = Vec::new();
    client.notice(GET_CONSUMER_RUNNING_INFO).0.reply_to().write(
        &mut reply,
        SUCCESS,
        "",
        &(),
        info.as_bytes(),
    );
    client.socket.write_all(&reply).unwrap();
    assert!(status.wait().success());
    let states: serde_json::Value = serde_json::from_str(&status.output()).unwrap();
    let queue = &states[0]["queues"][0];
    assert_eq!(json!([queue["queueId"], queue["commitOffset"], queue["cachedCount"]]), json!([1, 7, 2]));
}

#[test]
fn dead_letters_are_redriven_once_and_go_with_their_group() {
    let (broker, mut client) = Broker::with_topic(&[]);
    let admin = Mqadmin::of(&broker);
    admin.text("updateSubGroup -g billing");
    assert_eq!(admin.text("redrive -g billing"), "Redrove 0 dead letters to billing\n");
    for key in ["a", "b", "c"] {
        let position = client.ok(request::send(TOPIC, key).property("KEYS", key)).position();
        client.ok(request::send_back(position).with("delayLevel", -1));
    }
    assert_eq!(admin.bodies("consumeMessage -t %DLQ%billing"), "a b c");
    assert_eq!(admin.text("redrive -g billing --dryRun"), "Would redrive 3 dead letters to billing\n");
    assert_eq!(admin.json("redrive -g billing -e '1h ago'")[0]["redriven"], 0);
    assert!(client.bodies(RETRY_TOPIC).is_empty());

    admin.text("redrive -g billing -k b");
    assert_eq!(
        admin.json("redrive -g billing -s '1h ago'"),
        json!([{"broker": "broker-a", "redriven": 2, "alreadyRedriven": 1}])
    );
    admin.text("redrive -g billing -k a --again");
    assert_eq!(client.bodies(RETRY_TOPIC), ["b", "a", "c", "a"]);

    admin.text("deleteSubGroup -g billing");
    assert!(!admin.text("topicList").contains("billing"));
    admin.fails("redrive -g billing", 1, &["no consumer group billing"]);
}
