package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Messages.bodies;
import static interop.Messages.body;
import static interop.Messages.message;
import static interop.Messages.numbered;
import static interop.Messages.with;

import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.spring.annotation.ConsumeMode;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.annotation.SelectorType;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQLocalRequestCallback;
import org.apache.rocketmq.spring.core.RocketMQReplyListener;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.springframework.context.ConfigurableApplicationContext;

/** Beans annotated with {@code RocketMQMessageListener}. */
final class ListenerCases extends Cases {
    /** Travels as JSON. */
    static class Order {
        public String item;
        public int count;
    }

    abstract static class Recorder {
        final List<String> seen = new CopyOnWriteArrayList<>();
    }

    @RocketMQMessageListener(topic = "${topic}", consumerGroup = "${group}", selectorExpression = "paid")
    static class PaidOrders extends Recorder implements RocketMQListener<Order> {
        @Override
        public void onMessage(Order order) {
            seen.add(order.count + " " + order.item);
        }
    }

    @RocketMQMessageListener(topic = "${topic}", consumerGroup = "${group}",
        selectorType = SelectorType.SQL92, selectorExpression = "price > 10", maxReconsumeTimes = 1)
    static class FailsOnDear extends Recorder implements RocketMQListener<MessageExt> {
        @Override
        public void onMessage(MessageExt message) {
            seen.add(body(message) + " " + message.getReconsumeTimes());
            throw new IllegalStateException("failing on purpose");
        }
    }

    @RocketMQMessageListener(topic = "${topic}", consumerGroup = "${group}", consumeMode = ConsumeMode.ORDERLY)
    static class InOrder extends Recorder implements RocketMQListener<String> {
        @Override
        public void onMessage(String text) {
            seen.add(text);
        }
    }

    @RocketMQMessageListener(topic = "${topic}", consumerGroup = "${group}", replyTimeout = Servers.TIMEOUT_MILLIS)
    static class Responder implements RocketMQReplyListener<String, String> {
        @Override
        public String onMessage(String request) {
            return "re: " + request;
        }
    }

    private ConfigurableApplicationContext context;

    @Case
    void convertsTaggedPayload() throws Exception {
        RocketMQTemplate template = startWith(PaidOrders.class);
        var order = new Order();
        order.item = "茶";
        order.count = 2;
        template.convertAndSend(topic + ":cancelled", new Order());
        template.convertAndSend(topic + ":paid", order);
        awaitSeen(List.of("2 茶"));
    }

    @Case
    void retriesWhatSqlSelects() throws Exception {
        startWith(FailsOnDear.class);
        send(with(message(topic, "cheap"), "price", 5));
        send(with(message(topic, "dear"), "price", 50));
        awaitSeen(List.of("dear 0", "dear 1"));
        equal("dead letters", List.of("dear"), bodies(servers.await(deadLetterTopic(), 1)));
    }

    @Case
    void keepsOrder() throws Exception {
        RocketMQTemplate template = startWith(InOrder.class);
        List<String> sent = numbered("step", 30);
        sent.forEach(step -> template.syncSendOrderly(topic, step, "order-1"));
        awaitSeen(sent);
    }

    @Case
    void replies() throws Exception {
        RocketMQTemplate template = startWith(Responder.class);
        announce(template.getProducer());

        // The blocking form is broken in the 5.3.2 client inside: it gives up once the request is stored.
        var reply = new CompletableFuture<String>();
        template.sendAndReceive(topic, "ping", new RocketMQLocalRequestCallback<String>() {
            @Override
            public void onSuccess(String text) {
                reply.complete(text);
            }

            @Override
            public void onException(Throwable failure) {
                reply.completeExceptionally(failure);
            }
        }, 90_000L);
        equal("reply", "re: ping", reply.get());
    }

    /** Stores offsets first: on Apache a listener would skip what is sent to an empty queue as it starts. */
    private RocketMQTemplate startWith(Class<?> listener) throws Exception {
        createTopic(2);
        for (MessageQueue each : servers.queues(topic)) {
            servers.storeOffset(group, each, 0);
        }
        context = Application.start(this, List.of(listener));
        return context.getBean(RocketMQTemplate.class);
    }

    private void awaitSeen(List<String> expected) throws Exception {
        eventually(() -> equal("seen", expected, context.getBean(Recorder.class).seen));
    }
}
