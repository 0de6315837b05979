package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Messages.message;

import java.util.List;
import org.apache.rocketmq.client.producer.DefaultMQProducer;

/** Topics across a restart. The name server restarts too, so every route comes from the broker's store. */
final class TopicRestartCases extends Cases {
    @Case
    void created() throws Exception {
        createTopic(1);
        Restart.rightAfter(() -> {
            servers.putTopic(topic, 5, 3, Servers.READ);
            return null;
        });
        eventually(() -> equal("route", List.of("broker-a read=5 write=3 perm=4"), servers.route(topic)));
    }

    @Case
    void createdBySend() throws Exception {
        var producer = start(new DefaultMQProducer(newName()));
        Restart.rightAfter(() -> producer.send(message(topic, "first")));
        eventually(() -> equal("route", List.of("broker-a read=4 write=4 perm=6"), servers.route(topic)));
        awaitStored("first");
    }
}
