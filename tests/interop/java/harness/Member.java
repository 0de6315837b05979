package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Check.that;
import static interop.Messages.sorted;

import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** A push consumer that records what it is given. */
// The way to a consumer's assignment is deprecated, but exists in every version.
@SuppressWarnings("deprecation")
final class Member {
    /** Decides whether a delivery succeeds. */
    interface Handler {
        boolean handle(Delivery delivery) throws Exception;
    }

    /** How long a client goes on using a lock that it could not renew. */
    static final long LOCK_TRUST_MILLIS = 30_000;

    final DefaultMQPushConsumer consumer;
    private final String topic;
    private final List<Delivery> deliveries = new CopyOnWriteArrayList<>();
    private Handler handler = delivery -> true;
    private int retryLevel;

    Member(DefaultMQPushConsumer consumer, String topic) throws MQClientException {
        this.consumer = consumer;
        this.topic = topic;
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        // Apache can refuse the pulls of a new consumer until its next heartbeat, by default 30 s later.
        consumer.setHeartbeatBrokerInterval(5000);
        consumer.setConsumeThreadMin(2);
        consumer.setConsumeThreadMax(2);
        consumer.subscribe(topic, "*");
    }

    Member tags(String expression) throws MQClientException {
        consumer.subscribe(topic, expression);
        return this;
    }

    Member sql(String expression) throws MQClientException {
        consumer.subscribe(topic, MessageSelector.bySql(expression));
        return this;
    }

    Member from(ConsumeFromWhere where) {
        consumer.setConsumeFromWhere(where);
        return this;
    }

    Member broadcasting() {
        // The enum cannot be imported, since its package depends on the version.
        consumer.setMessageModel(Enum.valueOf(consumer.getMessageModel().getDeclaringClass(), "BROADCASTING"));
        return this;
    }

    Member handling(Handler newHandler) {
        handler = newHandler;
        return this;
    }

    /** Fails every delivery, until the message is a dead letter. */
    Member failingWithRetries(int maxReconsumeTimes) {
        consumer.setMaxReconsumeTimes(maxReconsumeTimes);
        return handling(delivery -> false);
    }

    Member failingOnce() {
        return handling(delivery -> delivery.reconsumeTimes() > 0);
    }

    Member retryingAtLevel(int level) {
        retryLevel = level;
        return this;
    }

    Member start() throws MQClientException {
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            context.setDelayLevelWhenNextConsume(retryLevel);
            return deliver(messages.get(0))
                ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS
                : ConsumeConcurrentlyStatus.RECONSUME_LATER;
        });
        consumer.start();
        return this;
    }

    Member startOrderly() throws MQClientException {
        consumer.registerMessageListener((MessageListenerOrderly) (messages, context) ->
            deliver(messages.get(0))
                ? ConsumeOrderlyStatus.SUCCESS
                : ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT);
        consumer.start();
        return this;
    }

    private boolean deliver(MessageExt message) {
        var delivery = Delivery.of(message);
        deliveries.add(delivery);
        try {
            return handler.handle(delivery);
        } catch (Exception e) {
            e.printStackTrace();
            return false;
        }
    }

    void stop() {
        consumer.shutdown();
    }

    /** Closes the connections without unlocking or unregistering, which to the broker is a crash. */
    void crash() {
        instance().getMQClientAPIImpl().shutdown();
    }

    MQClientInstance instance() {
        return consumer.getDefaultMQPushConsumerImpl().getmQClientFactory();
    }

    /** Returns the queues of the topic that the member works on now. */
    Set<MessageQueue> queues() {
        return queuesOf(topic);
    }

    private Set<MessageQueue> queuesOf(String anyTopic) {
        return consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable().keySet().stream()
            .filter(queue -> queue.getTopic().equals(anyTopic))
            .collect(Collectors.toSet());
    }

    void renewLocks() {
        consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().lockAll();
    }

    /** The retry queue can take a rebalance period to be assigned, which would hide an early retry. */
    Member awaitRetryQueue() throws Exception {
        eventually(() -> equal("assigned retry queues", 1, queuesOf("%RETRY%" + consumer.getConsumerGroup()).size()));
        return this;
    }

    Member awaitQueues(int count) throws Exception {
        eventually(() -> equal("assigned queues", count, queues().size()));
        return this;
    }

    /** Waits until two members hold half of the queues each, and none in common. */
    static void awaitSplit(Member first, Member second, int queues) throws Exception {
        eventually(() -> {
            equal("queues of the first member", queues / 2, first.queues().size());
            equal("queues of the second member", queues / 2, second.queues().size());
            that(Collections.disjoint(first.queues(), second.queues()), "both members hold a queue");
        });
    }

    List<Delivery> deliveries() {
        return List.copyOf(deliveries);
    }

    /** Returns the bodies delivered so far, in order of arrival. */
    List<String> received() {
        return deliveries.stream().map(Delivery::body).toList();
    }

    static List<String> receivedBy(Member... members) {
        return sorted(Arrays.stream(members).flatMap(member -> member.received().stream()).toList());
    }

    /** Waits for exactly so many deliveries, and returns them. */
    List<Delivery> await(int count) throws Exception {
        eventually(() -> equal("deliveries", count, deliveries.size()));
        return deliveries();
    }

    /** Waits until exactly these bodies have been delivered, in any order. */
    void awaitBodies(List<String> expected) throws Exception {
        eventually(() -> equal("delivered bodies", sorted(expected), sorted(received())));
    }

    void awaitBodies(String... expected) throws Exception {
        awaitBodies(List.of(expected));
    }
}
