package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Check.notBefore;
import static interop.Messages.bodies;
import static interop.Messages.numbered;
import static interop.Messages.sorted;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.spring.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.apache.rocketmq.spring.support.RocketMQHeaders;
import org.springframework.messaging.Message;
import org.springframework.messaging.support.MessageBuilder;

/** Sending and receiving through {@code RocketMQTemplate}. */
final class TemplateCases extends Cases {
    @RocketMQTransactionListener
    @SuppressWarnings("rawtypes") // The interface declares them so.
    static class Ledger implements RocketMQLocalTransactionListener {
        @Override
        public RocketMQLocalTransactionState executeLocalTransaction(Message message, Object decision) {
            return (RocketMQLocalTransactionState) decision;
        }

        @Override
        public RocketMQLocalTransactionState checkLocalTransaction(Message message) {
            return RocketMQLocalTransactionState.COMMIT;
        }
    }

    @Case
    void sendsInEveryWay() throws Exception {
        RocketMQTemplate template = template(List.of());
        template.syncSend(topic + ":tag",
            MessageBuilder.withPayload("sync").setHeader(RocketMQHeaders.KEYS, "key").setHeader("size", 3).build());
        MessageExt first = servers.await(topic, 1).get(0);
        equal("tag", "tag", first.getTags());
        equal("key", "key", first.getKeys());
        equal("header", "3", first.getUserProperty("size"));

        var reply = new CompletableFuture<SendResult>();
        template.asyncSend(topic, "async", Callbacks.completing(reply));
        equal("async status", SendStatus.SEND_OK, reply.get().getSendStatus());
        template.sendOneWay(topic, "one-way");
        template.syncSend(topic, List.of(payload("batch 1"), payload("batch 2")));
        equal("bodies", List.of("async", "batch 1", "batch 2", "one-way", "sync"),
            sorted(bodies(servers.await(topic, 5))));
    }

    @Case
    void sendsLater() throws Exception {
        createTopic(1);
        RocketMQTemplate template = template(List.of());
        Member member = member().start().awaitQueues(1);
        long start = now();
        template.syncSend(topic, payload("level"), Servers.TIMEOUT_MILLIS, 4);
        template.syncSendDelayTimeSeconds(topic, "timer", 6);

        member.awaitBodies("level", "timer");
        for (Delivery delivery : member.deliveries()) {
            notBefore(delivery.body(), start + Settings.delayMillis(4), delivery.atMillis());
        }
    }

    @Case
    void sendsInTransaction() throws Exception {
        createTopic(1);
        RocketMQTemplate template = template(List.of(Ledger.class));
        announce(template.getProducer());
        template.sendMessageInTransaction(topic, payload("rolled back"), RocketMQLocalTransactionState.ROLLBACK);
        template.sendMessageInTransaction(topic, payload("committed"), RocketMQLocalTransactionState.COMMIT);
        template.sendMessageInTransaction(topic, payload("checked"), RocketMQLocalTransactionState.UNKNOWN);
        awaitStored("committed", "checked");
    }

    @Case
    void receives() throws Exception {
        createTopic(1);
        List<String> sent = sendAll(numbered("m", 5));
        servers.await(topic, 5);
        RocketMQTemplate template =
            template(List.of(), "rocketmq.pull-consumer.group=" + group, "rocketmq.pull-consumer.topic=" + topic);

        List<String> received = new ArrayList<>();
        eventually(() -> {
            received.addAll(template.receive(String.class, 500));
            equal("received", sent, received);
        });
    }

    private RocketMQTemplate template(List<Class<?>> beans, String... properties) {
        return Application.start(this, beans, properties).getBean(RocketMQTemplate.class);
    }

    private static Message<String> payload(String text) {
        return MessageBuilder.withPayload(text).build();
    }
}
