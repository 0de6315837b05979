package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Check.refused;
import static interop.Messages.message;
import static interop.Messages.numbered;

import java.util.List;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;

/** Creating topics, their routes and their permissions. */
final class TopicCases extends Cases {
    @Case
    void createdByFirstSend() throws Exception {
        var producer = start(new DefaultMQProducer(newName()));
        if (!producer.getCreateTopicKey().equals("TBW102")) {
            differsOnApache("it no longer knows the name that 4.3.0 gives the template topic");
        }
        SendResult sent = producer.send(message(topic, "first"));

        equal("offset", 0, sent.getQueueOffset());
        eventually(() -> equal("route", List.of("broker-a read=4 write=4 perm=6"), servers.route(topic)));
        awaitStored("first");
    }

    @Case
    void createdAndChanged() throws Exception {
        servers.putTopic(topic, 5, 3, Servers.READ | Servers.WRITE);
        eventually(() -> equal("route", List.of("broker-a read=5 write=3 perm=6"), servers.route(topic)));
        equal("queues to send to", 3, servers.producer.fetchPublishMessageQueues(topic).size());

        servers.putTopic(topic, 7, 7, Servers.READ | Servers.WRITE);
        eventually(() -> equal("route", List.of("broker-a read=7 write=7 perm=6"), servers.route(topic)));
    }

    @Case
    void routableOnceAcknowledged() throws Exception {
        differsOnApache("it may acknowledge a topic before the name server has it");
        for (int i = 0; i < 5; i++) {
            String created = newName();
            servers.putTopic(created, 2, 2, Servers.READ | Servers.WRITE);
            equal("route", List.of("broker-a read=2 write=2 perm=6"), servers.route(created));
        }
    }

    @Case
    void notCreatedByRouteQuery() throws Exception {
        refused(Codes.TOPIC_NOT_EXIST, () -> servers.route(topic));
        refused(Codes.TOPIC_NOT_EXIST, () -> servers.route(topic));
    }

    @Case
    void readOnly() throws Exception {
        createTopic(1);
        send(message(topic, "kept"));
        servers.putTopic(topic, 1, 1, Servers.READ);
        eventually(() -> equal("route", List.of("broker-a read=1 write=1 perm=4"), servers.route(topic)));

        try {
            start(new DefaultMQProducer(newName())).send(message(topic, "refused"));
            throw new AssertionError("a read-only topic took a message");
        } catch (MQClientException expected) {
            awaitStored("kept");
        }
    }

    @Case
    void writeOnly() throws Exception {
        servers.putTopic(topic, 1, 1, Servers.WRITE);
        eventually(() -> equal("route", List.of("broker-a read=1 write=1 perm=2"), servers.route(topic)));
        send(message(topic, "hidden"));
        var consumer = pullConsumer();
        refused(Codes.NO_PERMISSION, () -> consumer.pull(queue, "*", 0, 1));

        createTopic(1);
        awaitStored("hidden");
    }

    @Case
    void retryTopicIsRoutable() throws Exception {
        createTopic(1);
        member().start().instance().sendHeartbeatToAllBrokerWithLock();
        differsOnApache("it may answer a group's first heartbeat before the name server has the topic");
        equal("route", List.of("broker-a read=1 write=1 perm=6"), servers.route(retryTopic()));
    }

    @Case
    void recreatedEmpty() throws Exception {
        createTopic(1);
        sendAll(numbered("old", 3));
        servers.await(topic, 3);
        servers.storeOffset(group, queue, 2);

        servers.api().deleteTopicInBroker(servers.brokerAddrs.get(0), topic, Servers.TIMEOUT_MILLIS);
        createTopic(1);

        equal("first offset", 0, send(message(topic, "new-0")).getQueueOffset());
        send(message(topic, "new-1"));
        send(message(topic, "new-2"));
        member().start().awaitBodies("new-0", "new-1", "new-2");
    }
}
