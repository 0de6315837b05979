//! Where a group starts, and what becomes of positions that are not in the queue.

use apogee_remoting::code::request::INVOKE_BROKER_TO_RESET_OFFSET;
use apogee_remoting::code::response::*;

use crate::harness::request::*;
use crate::harness::*;

#[test]
fn a_new_group_starts_at_a_recent_first_message_also_after_a_restart() {
    let (mut broker, mut client) = Broker::with_topic(&[]);
    assert_eq!(client.ok(query_offset(TOPIC)).number("offset"), 0);
    client.ok(send(TOPIC, "x"));
    let mut client = broker.restart();
    assert_eq!(client.ok(query_offset(TOPIC)).number("offset"), 0);
    client.refused(stored_offset(TOPIC), QUERY_NOT_FOUND, "no offset");
}

#[test]
fn a_group_that_starts_at_a_time_chooses_for_itself_except_in_its_retry_topic() {
    let (_broker, mut client) = Broker::with_topic(&[]);
    let mut member = consumer(&[(TOPIC, "*")]);
    member["consumeFromWhere"] = "CONSUME_FROM_TIMESTAMP".into();
    client.ok(heartbeat("a", member));
    client.refused(query_offset(TOPIC), QUERY_NOT_FOUND, "no offset");
    assert_eq!(client.ok(query_offset(RETRY_TOPIC)).number("offset"), 0);
}

#[test]
fn a_strict_start_spares_only_queues_younger_than_the_subscription() {
    let (mut broker, mut client) = Broker::with_topic(&["strictGroupStart=true"]);
    client.ok(heartbeat("a", consumer(&[(TOPIC, "*"), ("later", "*")])));
    client.ok(create_topic(TOPIC, 5));
    client.ok(send("later", "x"));
    let mut client = broker.restart();
    client.refused(query_offset(TOPIC), QUERY_NOT_FOUND, "no offset");
    for request in [query_offset(TOPIC).with("queueId", 4), query_offset("later"), query_offset(RETRY_TOPIC)]
    {
        assert_eq!(client.ok(request).number("offset"), 0);
    }
}

#[test]
fn a_position_past_the_end_is_never_stored() {
    let (_broker, mut client) = Broker::with_topic(&[]);
    client.ok(send_batch(TOPIC, &[("x", ""); 3]));
    let past_the_end = pull(TOPIC, 9).with("sysFlag", 5).with("commitOffset", 9);
    client.refused(commit_offset(TOPIC, 4), INVALID_PARAMETER, "past the end");
    assert_eq!(client.call(past_the_end.clone()).expect(PULL_OFFSET_MOVED, "").number("nextBeginOffset"), 0);
    client.refused(stored_offset(TOPIC), QUERY_NOT_FOUND, "");

    client.ok(commit_offset(TOPIC, 2));
    assert_eq!(client.call(past_the_end).expect(PULL_OFFSET_MOVED, "").number("nextBeginOffset"), 3);
    assert_eq!(client.ok(stored_offset(TOPIC)).number("offset"), 2);
}

#[test]
fn a_recreated_topic_has_nothing_of_the_old_one() {
    let (mut broker, mut client) = Broker::with_topic(&[]);
    let old = client.ok(send_batch(TOPIC, &[("old", "KEYS\x01k"); 3])).position();
    client.ok(commit_offset(TOPIC, 3));
    client.ok(delete_topic(TOPIC));
    assert_eq!(client.ok(send(TOPIC, "new")).number("queueOffset"), 0);
    let check = |mut client: Connection| {
        client.refused(stored_offset(TOPIC), QUERY_NOT_FOUND, "");
        client.refused(query_key(TOPIC, "k", 9), QUERY_NOT_FOUND, "");
        client.refused(view(old), SYSTEM_ERROR, "deleted");
        client.refused(send_back(old), SYSTEM_ERROR, "deleted");
        assert_eq!(client.call(pull(TOPIC, 3)).expect(PULL_OFFSET_MOVED, "").number("nextBeginOffset"), 0);
        assert_eq!(client.bodies(TOPIC), ["new"]);
    };
    check(client);
    check(broker.restart());
}

#[test]
fn a_reset_answers_held_pulls_and_goes_with_its_group() {
    let (broker, mut admin) = Broker::with_topic(&[]);
    let mut member = broker.join("worker", &[(TOPIC, "*")]);
    admin.ok(send(TOPIC, "m"));
    let held = member.begin_held(member_pull(TOPIC, 1).held());
    let reset = Request::new(INVOKE_BROKER_TO_RESET_OFFSET).with("group", GROUP).with("topic", TOPIC);
    admin.ok(reset.with("timestamp", 1).with("isForce", true));
    member.finish(held).expect(PULL_NOT_FOUND, "");
    member.refused(member_pull(TOPIC, 1), PULL_OFFSET_MOVED, "");

    admin.ok(delete_group(GROUP));
    admin.refused(pull(TOPIC, 1), PULL_NOT_FOUND, "");
}
