package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Check.that;
import static interop.Messages.bodies;
import static interop.Messages.body;
import static interop.Messages.keyed;
import static interop.Messages.message;
import static interop.Messages.randomBytes;
import static interop.Messages.with;

import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Stored messages across a restart. */
final class MessageRestartCases extends Cases {
    @Case
    void acknowledgedWhileStopping() throws Exception {
        createTopic(1);
        var producer = start(new DefaultMQProducer(newName()));
        Map<String, Long> acknowledged = new ConcurrentHashMap<>();
        Thread sender = Restart.rightAfter(() -> {
            var thread = new Thread(() -> sendUntilFailure(producer, acknowledged));
            thread.start();
            eventually(() -> that(acknowledged.size() >= 100, "only " + acknowledged.size() + " sends succeeded"));
            return thread;
        });
        sender.interrupt();
        sender.join();

        eventually(() -> {
            List<String> stored = bodies(servers.read(topic));
            acknowledged.forEach((body, offset) -> {
                that(offset < stored.size(), "acknowledged offset " + offset + " of " + stored.size() + " is gone");
                equal("body at offset " + offset, body, stored.get(offset.intValue()));
            });
        });
    }

    private void sendUntilFailure(DefaultMQProducer producer, Map<String, Long> acknowledged) {
        try {
            while (true) {
                String body = "m-" + acknowledged.size();
                acknowledged.put(body, producer.send(message(topic, body), queue).getQueueOffset());
                // Leaves the other cases their share of the processors.
                Thread.sleep(1);
            }
        } catch (Exception stopped) {
            // The broker has gone, as intended.
        }
    }

    @Case
    void unchanged() throws Exception {
        createTopic(2);
        send(with(new Message(topic, "tag", "key", randomBytes(1 << 20)), "colour", "red"));
        servers.producer.send(List.of(message(topic, "a"), message(topic, "b")), Servers.queue(topic, 1));
        List<MessageExt> before = servers.await(topic, 3);
        Restart.now();

        List<MessageExt> after = servers.await(topic, 3);
        for (int i = 0; i < before.size(); i++) {
            equal("body", before.get(i).getBody(), after.get(i).getBody());
            equal("properties", before.get(i).getProperties(), after.get(i).getProperties());
            equal("log offset", before.get(i).getCommitLogOffset(), after.get(i).getCommitLogOffset());
            equal("store time", before.get(i).getStoreTimestamp(), after.get(i).getStoreTimestamp());
        }
        equal("next offset", 2, send(message(topic, "c"), Servers.queue(topic, 1)).getQueueOffset());
    }

    @Case
    void overSeveralSegments() throws Exception {
        createTopic(1);
        List<Integer> sizes = IntStream.range(0, 24).mapToObj(i -> (3 << 20) + i).toList();
        var producer = new DefaultMQProducer(newName());
        producer.setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE);
        start(producer);
        for (int size : sizes) {
            producer.send(new Message(topic, randomBytes(size)));
        }
        Restart.now();

        var consumer = pullConsumer();
        for (int offset = 0; offset < sizes.size(); offset++) {
            byte[] body = consumer.pull(queue, "*", offset, 1).getMsgFoundList().get(0).getBody();
            equal("body at offset " + offset, randomBytes(sizes.get(offset)), body);
        }
    }

    @Case
    void stillFound() throws Exception {
        createTopic(1);
        SendResult sent = Restart.rightAfter(() -> send(keyed(topic, "key", "wanted")));

        eventually(() -> equal("by key", List.of("wanted"), bodies(servers.findByKey(topic, "key", 8))));
        equal("by unique id", "wanted", body(servers.findByUniqueId(topic, sent.getMsgId())));
        equal("by offset id", "wanted", body(servers.admin().viewMessage(topic, sent.getOffsetMsgId())));
        equal("by time", 0, servers.admin().searchOffset(queue, servers.read(topic).get(0).getStoreTimestamp()));
    }
}
