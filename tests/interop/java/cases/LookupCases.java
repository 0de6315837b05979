package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Check.pause;
import static interop.Check.refused;
import static interop.Check.within;
import static interop.Messages.bodies;
import static interop.Messages.body;
import static interop.Messages.keyed;
import static interop.Messages.message;
import static interop.Messages.numbered;
import static interop.Messages.sorted;
import static interop.Messages.tagged;

import java.util.List;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.MessageExt;

/** Finding messages by key and by id. */
final class LookupCases extends Cases {
    @Case
    void byKey() throws Exception {
        createTopic(2);
        String otherTopic = newName();
        servers.createTopic(otherTopic, 1);
        send(keyed(otherTopic, "shared", "elsewhere"));
        send(keyed(topic, "order-1 shared", "one"));
        send(keyed(topic, "订单-2 shared", "two"), Servers.queue(topic, 1));

        awaitFound("shared", 32, List.of("one", "two"));
        awaitFound("order-1", 32, List.of("one"));
        awaitFound("订单-2", 32, List.of("two"));
        refused(Codes.NO_MESSAGE, () -> servers.findByKey(topic, "order", 32));
    }

    @Case
    void byKeyWithLimit() throws Exception {
        createTopic(1);
        sendKeyed("common", 100);
        eventually(() -> equal("hits", 10, servers.findByKey(topic, "common", 10).size()));
        differsOnApache("it returns 64 hits at most");
        within(10, () -> equal("hits", 100, servers.findByKey(topic, "common", 200).size()));
    }

    @Case
    void byKeyAndTime() throws Exception {
        createTopic(1);
        send(keyed(topic, "key", "early"));
        // Apache's index keeps times in whole seconds.
        pause(4);
        send(keyed(topic, "key", "late"));
        long between = servers.await(topic, 2).get(1).getStoreTimestamp() - 2000;

        awaitFound("key", 32, List.of("early", "late"));
        equal("before", List.of("early"),
            bodies(servers.admin().queryMessage(topic, "key", 32, 0, between).getMessageList()));
        equal("after", List.of("late"),
            bodies(servers.admin().queryMessage(topic, "key", 32, between, Long.MAX_VALUE).getMessageList()));
    }

    @Case
    void byKeyAmongEqualHashes() throws Exception {
        createTopic(1);
        send(keyed(topic, "Aa", "needle"));
        awaitFound("Aa", 32, List.of("needle"));
        sendKeyed("BB", 100);
        eventually(() -> equal("hits", 32, servers.findByKey(topic, "BB", 32).size()));

        differsOnApache("keys with the same hash crowd out the real one");
        equal("hits", List.of("needle"), bodies(servers.findByKey(topic, "Aa", 32)));
    }

    @Case
    void byUniqueId() throws Exception {
        createTopic(1);
        send(message(topic, "other"));
        String id = send(message(topic, "wanted")).getMsgId();
        eventually(() -> equal("body", "wanted", body(servers.findByUniqueId(topic, id))));
    }

    @Case
    void byOffsetId() throws Exception {
        createTopic(1);
        send(message(topic, "other"));
        SendResult sent = send(tagged(topic, "tag", "wanted"));

        MessageExt found = servers.admin().viewMessage(topic, sent.getOffsetMsgId());
        equal("body", "wanted", body(found));
        equal("tag", "tag", found.getTags());
        equal("unique id", sent.getMsgId(), found.getMsgId());
        equal("offset", 1, found.getQueueOffset());
    }

    private void sendKeyed(String key, int count) throws Exception {
        servers.producer.send(numbered("m", count).stream().map(body -> keyed(topic, key, body)).toList());
    }

    private void awaitFound(String key, int limit, List<String> expected) throws Exception {
        eventually(() -> equal("hits for " + key, expected, sorted(bodies(servers.findByKey(topic, key, limit)))));
    }
}
