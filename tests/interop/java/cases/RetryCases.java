package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Check.notBefore;
import static interop.Check.that;
import static interop.Check.within;
import static interop.Messages.bodies;
import static interop.Messages.body;
import static interop.Messages.message;
import static interop.Messages.randomBytes;
import static interop.Messages.with;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Failed deliveries: retries and dead letters. */
final class RetryCases extends Cases {
    private static final int FIRST_RETRY_LEVEL = 3;

    @Case
    void delaysRise() throws Exception {
        createTopic(1);
        Member member = member().handling(delivery -> delivery.reconsumeTimes() == 3).start().awaitRetryQueue();
        SendResult sent = send(with(new Message(topic, "tag", "key", randomBytes(100)), "colour", "red"));

        List<Delivery> deliveries = member.await(4);
        for (int retry = 1; retry <= 3; retry++) {
            Delivery delivery = deliveries.get(retry);
            long delay = Settings.delayMillis(FIRST_RETRY_LEVEL + retry - 1);
            notBefore("retry " + retry, deliveries.get(retry - 1).atMillis() + delay, delivery.atMillis());
            equal("retry count", retry, delivery.reconsumeTimes());
            equal("topic", topic, delivery.topic());

            MessageExt message = delivery.message();
            equal("body", randomBytes(100), message.getBody());
            equal("tag", "tag", message.getTags());
            equal("key", "key", message.getKeys());
            equal("property", "red", message.getUserProperty("colour"));
            equal("unique id", sent.getMsgId(), message.getMsgId());
            equal("origin", sent.getOffsetMsgId(), message.getProperty("ORIGIN_MESSAGE_ID"));
            equal("born time", deliveries.get(0).message().getBornTimestamp(), message.getBornTimestamp());
        }
        equal("records in the retry topic", 3, servers.read(retryTopic()).size());
        equal("records in the topic", 1, servers.read(topic).size());
    }

    @Case
    void atChosenLevel() throws Exception {
        createTopic(1);
        Member member = member().failingOnce().retryingAtLevel(5).start().awaitRetryQueue();
        send(message(topic, "later"));

        List<Delivery> deliveries = member.await(2);
        notBefore("the retry", deliveries.get(0).atMillis() + Settings.delayMillis(5), deliveries.get(1).atMillis());
    }

    @Case
    void deadLetterAtLimit() throws Exception {
        createTopic(1);
        SendResult sent = send(new Message(topic, "tag", "key", "poison".getBytes(UTF_8)));
        Member member = member().failingWithRetries(2).start();

        MessageExt dead = servers.await(deadLetterTopic(), 1).get(0);
        equal("retry counts", List.of(0, 1, 2), member.deliveries().stream().map(Delivery::reconsumeTimes).toList());
        equal("route", List.of("broker-a read=1 write=1 perm=6"), servers.route(deadLetterTopic()));
        equal("body", "poison", body(dead));
        equal("tag", "tag", dead.getTags());
        equal("unique id", sent.getMsgId(), dead.getMsgId());
        equal("original topic", topic, dead.getProperty("RETRY_TOPIC"));
        equal("retry count", 3, dead.getReconsumeTimes());
        eventually(() -> equal("by key", List.of("poison"), bodies(servers.findByKey(deadLetterTopic(), "key", 8))));
    }

    @Case
    void deadLetterOnRequest() throws Exception {
        createTopic(1);
        send(message(topic, "hopeless"));
        Member member = member().failingWithRetries(16).retryingAtLevel(-1).start();

        equal("dead letters", List.of("hopeless"), bodies(servers.await(deadLetterTopic(), 1)));
        equal("deliveries", List.of("hopeless"), member.received());
    }

    @Case
    void afterConsumeTimeout() throws Exception {
        createTopic(1);
        var release = new CountDownLatch(1);
        Member member = member().handling(delivery ->
            delivery.reconsumeTimes() > 0 || release.await(5, TimeUnit.MINUTES));
        atEnd(release::countDown);
        // The client looks for stuck messages once per timeout, as set at start. Lowering the
        // timeout afterwards makes the first look find this one, a minute sooner than the second.
        member.consumer.setConsumeTimeout(1);
        member.start().consumer.setConsumeTimeout(0);
        send(message(topic, "stuck"));

        within(150, () -> equal("deliveries", List.of("stuck", "stuck"), member.received()));
        equal("retry count", 1, member.deliveries().get(1).reconsumeTimes());
    }

    @Case
    void compressedBody() throws Exception {
        createTopic(1);
        survivesRetryAndDeadLetter(servers.producer, "compressible ".repeat(10_000).getBytes(UTF_8));
    }

    @Case
    void largestBody() throws Exception {
        createTopic(1);
        var producer = new DefaultMQProducer(newName());
        producer.setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE);
        survivesRetryAndDeadLetter(start(producer), randomBytes(Settings.MAX_BODY_BYTES));
    }

    /** A retry adds properties, for which the broker must have left room. */
    @Case
    void largestProperties() throws Exception {
        createTopic(1);
        String value = sendLongestAcceptedProperty();
        member().failingWithRetries(1).start().awaitRetryQueue();

        differsOnApache("it accepts properties that leave no room for those of a retry");
        within(30, () -> equal("dead letters", 1, servers.read(deadLetterTopic()).size()));
        that(value.equals(servers.read(deadLetterTopic()).get(0).getUserProperty("long")), "the property changed");
    }

    private String sendLongestAcceptedProperty() throws Exception {
        for (int length = 32_650; length > 28_000; length -= 25) {
            String value = "x".repeat(length);
            try {
                send(with(message(topic, "crowded"), "long", value));
                return value;
            } catch (MQBrokerException refusal) {
                equal("response code", Codes.MESSAGE_ILLEGAL, refusal.getResponseCode());
            }
        }
        throw new AssertionError("even 28,000 bytes of properties were refused");
    }

    private void survivesRetryAndDeadLetter(DefaultMQProducer producer, byte[] body) throws Exception {
        producer.send(new Message(topic, body));
        Member member = member().failingWithRetries(1).start();
        equal("retried body", body, member.await(2).get(1).message().getBody());
        equal("dead body", body, servers.await(deadLetterTopic(), 1).get(0).getBody());
    }
}
