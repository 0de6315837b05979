package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Messages.bodies;
import static interop.Messages.message;

import java.util.Deque;
import java.util.List;
import java.util.concurrent.ConcurrentLinkedDeque;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** The base of all cases. Each runs on a new instance, with topic, group and client names of its own. */
abstract class Cases {
    static final String CLIENT = System.getenv("INTEROP_CLIENT").replace('.', '_');

    final Servers servers;
    final String topic;
    final String group;
    /** The first queue of {@link #topic}. */
    final MessageQueue queue;

    private final String caseName = Thread.currentThread().getName();
    private final String prefix = CLIENT + "_" + caseName.replace('.', '_');
    private final AtomicInteger names = new AtomicInteger();
    private final Deque<Step> cleanUps = new ConcurrentLinkedDeque<>();

    Cases() {
        this(Servers.oneMaster());
    }

    Cases(Servers servers) {
        this.servers = servers;
        topic = prefix;
        group = prefix + "_group";
        queue = Servers.queue(topic, 0);
    }

    /** Declares that the rest of the case checks a promise that Apache does not make. */
    final void differsOnApache(String reason) {
        Main.tell("differs", caseName, reason);
    }

    /** Returns a name for a further topic, group or client. */
    final String newName() {
        return prefix + "_" + names.incrementAndGet();
    }

    final void createTopic(int queues) throws Exception {
        servers.createTopic(topic, queues);
    }

    /** Sends to the first queue of the message's topic. */
    final SendResult send(Message message) throws Exception {
        return send(message, Servers.queue(message.getTopic(), 0));
    }

    final SendResult send(Message message, MessageQueue target) throws Exception {
        SendResult result = servers.producer.send(message, target);
        equal("send status", SendStatus.SEND_OK, result.getSendStatus());
        return result;
    }

    /** Sends to the queues of {@link #topic} in turn, and returns the bodies. */
    final List<String> sendAll(List<String> bodies) throws Exception {
        List<MessageQueue> queues = servers.queues(topic);
        for (int i = 0; i < bodies.size(); i++) {
            send(message(topic, bodies.get(i)), queues.get(i % queues.size()));
        }
        return bodies;
    }

    /** Waits until {@link #topic} holds exactly these bodies, and returns their messages. */
    final List<MessageExt> awaitStored(String... expected) throws Exception {
        eventually(() -> equal("stored bodies", List.of(expected), bodies(servers.read(topic))));
        return servers.read(topic);
    }

    /** Starts a producer that shares nothing with other cases. */
    final <T extends DefaultMQProducer> T start(T producer) throws Exception {
        servers.configure(producer, newName()).start();
        atEnd(producer::shutdown);
        return producer;
    }

    /** Sends a producer's heartbeat now. The broker needs one to pass it a reply or a check-back. */
    final void announce(DefaultMQProducer producer) {
        MQClientInstance instance = Servers.instanceOf(producer);
        instance.updateTopicRouteInfoFromNameServer(topic);
        instance.sendHeartbeatToAllBrokerWithLock();
    }

    @SuppressWarnings("deprecation")
    final DefaultMQPullConsumer pullConsumer() throws Exception {
        var consumer = servers.connect(new DefaultMQPullConsumer(group), newName());
        consumer.start();
        atEnd(consumer::shutdown);
        return consumer;
    }

    /** Prepares a push consumer of {@link #group} that subscribes to all of {@link #topic}. */
    final Member member() throws Exception {
        return member(group);
    }

    final Member member(String memberGroup) throws Exception {
        var member = new Member(servers.connect(new DefaultMQPushConsumer(memberGroup), newName()), topic);
        atEnd(member::stop);
        return member;
    }

    final String retryTopic() {
        return "%RETRY%" + group;
    }

    final String deadLetterTopic() {
        return "%DLQ%" + group;
    }

    final void atEnd(Step cleanUp) {
        cleanUps.push(cleanUp);
    }

    final void cleanUp() {
        for (Step step : cleanUps) {
            try {
                step.run();
            } catch (Exception e) {
                e.printStackTrace();
            }
        }
    }

    static long now() {
        return System.currentTimeMillis();
    }
}
