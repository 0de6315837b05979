package interop;

import static interop.Check.equal;
import static interop.Check.notBefore;
import static interop.Check.refused;
import static interop.Check.that;
import static interop.Messages.bodies;
import static interop.Messages.body;
import static interop.Messages.message;
import static interop.Messages.numbered;
import static interop.Messages.randomBytes;
import static interop.Messages.sorted;
import static interop.Messages.with;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.net.InetSocketAddress;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;

/** The ways to send, and what the broker keeps of a message. */
final class SendCases extends Cases {
    @Case
    void keepsEveryField() throws Exception {
        createTopic(2);
        byte[] body = randomBytes(1000);
        var message = new Message(topic, "paid", "order-1 customer-2", 42, body, true);
        message.putUserProperty("city", "Zürich 苏黎世 🚀");
        message.putUserProperty("quoted", "a \"b\" \\ {c}\n");
        long before = now();
        SendResult sent = send(message, Servers.queue(topic, 1));
        long after = now();

        MessageExt stored = servers.await(topic, 1).get(0);
        equal("body", body, stored.getBody());
        equal("topic", topic, stored.getTopic());
        equal("tag", "paid", stored.getTags());
        equal("keys", "order-1 customer-2", stored.getKeys());
        equal("flag", 42, stored.getFlag());
        equal("city", "Zürich 苏黎世 🚀", stored.getUserProperty("city"));
        equal("quoted", "a \"b\" \\ {c}\n", stored.getUserProperty("quoted"));
        equal("cluster", Settings.CLUSTER, stored.getProperty("CLUSTER"));
        equal("queue in the reply", 1, sent.getMessageQueue().getQueueId());
        equal("queue", 1, stored.getQueueId());
        equal("queue offset", 0, stored.getQueueOffset());
        equal("retries", 0, stored.getReconsumeTimes());
        equal("unique id", sent.getMsgId(), stored.getMsgId());
        equal("offset id", sent.getOffsetMsgId(), ((MessageClientExt) stored).getOffsetMsgId());
        equal("checksum", UtilAll.crc32(body), stored.getBodyCRC());
        equal("store host", "/" + servers.brokerAddrs.get(0), stored.getStoreHost().toString());
        equal("born host", "127.0.0.1", ((InetSocketAddress) stored.getBornHost()).getAddress().getHostAddress());
        notBefore("birth", before, stored.getBornTimestamp());
        notBefore("storing", stored.getBornTimestamp(), stored.getStoreTimestamp());
        notBefore("the reply", stored.getStoreTimestamp(), after);
    }

    @Case
    void async() throws Exception {
        createTopic(1);
        Map<String, CompletableFuture<SendResult>> replies = new HashMap<>();
        for (String body : numbered("async", 100)) {
            var reply = new CompletableFuture<SendResult>();
            replies.put(body, reply);
            servers.producer.send(message(topic, body), Callbacks.completing(reply));
        }

        List<MessageExt> stored = servers.await(topic, 100);
        for (int offset = 0; offset < stored.size(); offset++) {
            SendResult reply = replies.remove(body(stored.get(offset))).get();
            equal("offset in the reply", offset, reply.getQueueOffset());
            equal("offset in the record", offset, stored.get(offset).getQueueOffset());
        }
    }

    @Case
    void oneWay() throws Exception {
        createTopic(2);
        List<String> sent = numbered("one-way", 20);
        for (String body : sent) {
            servers.producer.sendOneway(message(topic, body));
        }
        equal("bodies", sent, sorted(bodies(servers.await(topic, 20))));
    }

    @Case
    void batch() throws Exception {
        createTopic(1);
        send(message(topic, "single"));
        List<Message> batch = numbered("item", 10).stream()
            .map(body -> with(new Message(topic, "tag-" + body, "key-" + body, body.getBytes(UTF_8)), "own", body))
            .toList();
        SendResult sent = servers.producer.send(batch);

        equal("offset of the first item", 1, sent.getQueueOffset());
        List<MessageExt> items = servers.await(topic, 11).subList(1, 11);
        equal("bodies", numbered("item", 10), bodies(items));
        equal("unique ids", List.of(sent.getMsgId().split(",")), items.stream().map(MessageExt::getMsgId).toList());
        equal("offset ids", List.of(sent.getOffsetMsgId().split(",")),
            items.stream().map(item -> ((MessageClientExt) item).getOffsetMsgId()).toList());
        for (MessageExt item : items) {
            equal("tag", "tag-" + body(item), item.getTags());
            equal("key", "key-" + body(item), item.getKeys());
            equal("property", body(item), item.getUserProperty("own"));
        }
        member().tags("tag-item-004").start().awaitBodies("item-004");
    }

    @Case
    void compressed() throws Exception {
        createTopic(1);
        String text = "compressible ".repeat(10_000);
        send(message(topic, text));

        MessageExt stored = servers.await(topic, 1).get(0);
        equal("body", text.getBytes(UTF_8), stored.getBody());
        that(stored.getStoreSize() < 4096, "the record takes " + stored.getStoreSize() + " bytes");
    }

    @Case
    void largestBody() throws Exception {
        createTopic(1);
        byte[] body = randomBytes(Settings.MAX_BODY_BYTES);
        uncompressingProducer().send(new Message(topic, body));
        equal("body", body, member().start().await(1).get(0).message().getBody());
    }

    @Case
    void oversizedBodyIsRefused() throws Exception {
        createTopic(1);
        var producer = uncompressingProducer();
        var oversized = new Message(topic, new byte[Settings.MAX_BODY_BYTES + 1]);
        refused(Codes.MESSAGE_ILLEGAL, () -> producer.send(oversized, queue));
        equal("offset after the refusal", 0, producer.send(message(topic, "small"), queue).getQueueOffset());
    }

    @Case
    void missingQueueIsRefused() throws Exception {
        createTopic(2);
        refused(Codes.INVALID_PARAMETER, () -> send(message(topic, "lost"), Servers.queue(topic, 2)));
        send(message(topic, "kept"));
        awaitStored("kept");
    }

    private DefaultMQProducer uncompressingProducer() throws Exception {
        var producer = new DefaultMQProducer(newName());
        producer.setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE);
        producer.setMaxMessageSize(2 * Settings.MAX_BODY_BYTES);
        return start(producer);
    }
}
