package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Messages.bodies;
import static interop.Messages.message;
import static interop.Messages.numbered;
import static interop.Messages.tagged;
import static interop.Messages.with;

import java.util.ArrayList;
import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;

/** The lite pull consumer. */
final class LitePullCases extends Cases {
    private final List<String> polled = new ArrayList<>();

    @Case
    void subscribesAndCommits() throws Exception {
        createTopic(1);
        send(tagged(topic, "red", "one"));
        send(tagged(topic, "blue", "two"));
        send(tagged(topic, "red", "three"));
        var consumer = liteConsumer();
        consumer.subscribe(topic, "red");
        consumer.start();

        awaitPolled(consumer, List.of("one", "three"));
        eventually(() -> {
            // It commits from within a poll.
            consumer.poll(100);
            equal("stored offset", 3, servers.storedOffset(group, queue));
        });
    }

    @Case
    void startsAtStoredOffset() throws Exception {
        createTopic(1);
        List<String> sent = sendAll(numbered("m", 6));
        servers.await(topic, 6);
        servers.storeOffset(group, queue, 4);

        var consumer = liteConsumer();
        consumer.start();
        consumer.assign(List.of(queue));
        awaitPolled(consumer, sent.subList(4, 6));
    }

    @Case
    void seeks() throws Exception {
        createTopic(1);
        List<String> sent = sendAll(numbered("m", 6));
        servers.await(topic, 6);

        var consumer = liteConsumer();
        consumer.start();
        consumer.assign(List.of(queue));
        awaitPolled(consumer, sent);
        polled.clear();
        consumer.seek(queue, 2);
        awaitPolled(consumer, sent.subList(2, 6));
    }

    @Case
    void selectsBySql() throws Exception {
        createTopic(1);
        send(with(message(topic, "cheap"), "price", 5));
        send(with(message(topic, "wanted"), "price", 50));
        var consumer = liteConsumer();
        consumer.subscribe(topic, MessageSelector.bySql("price > 10"));
        consumer.start();
        awaitPolled(consumer, List.of("wanted"));
    }

    private DefaultLitePullConsumer liteConsumer() {
        var consumer = servers.connect(new DefaultLitePullConsumer(group), newName());
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setPullThreadNums(2);
        atEnd(consumer::shutdown);
        return consumer;
    }

    private void awaitPolled(DefaultLitePullConsumer consumer, List<String> expected) throws Exception {
        eventually(() -> {
            polled.addAll(bodies(consumer.poll(500)));
            equal("polled bodies", expected, polled);
        });
    }
}
