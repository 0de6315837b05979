package interop;

import static interop.Check.equal;
import static interop.Check.notBefore;
import static interop.Check.refused;
import static interop.Check.within;
import static interop.Messages.bodies;
import static interop.Messages.message;
import static interop.Messages.with;

import java.time.Duration;
import java.util.List;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.Message;

/** Timers. They are plain properties, so clients older than the feature can set them too. */
final class TimerCases extends Cases {
    private static final String AT = "TIMER_DELIVER_MS";
    private static final String AFTER_MILLIS = "TIMER_DELAY_MS";
    private static final String AFTER_SECONDS = "TIMER_DELAY_SEC";

    @Case
    void inThreeForms() throws Exception {
        createTopic(1);
        Member member = member().start().awaitQueues(1);
        long due = now() + 5000;
        send(with(message(topic, "at"), AT, due));
        send(with(message(topic, "millis"), AFTER_MILLIS, 5000));
        send(with(message(topic, "seconds"), AFTER_SECONDS, 5));

        member.awaitBodies("at", "millis", "seconds");
        for (Delivery delivery : member.deliveries()) {
            // Apache's timers have a precision of one second; the next case is the exact one.
            notBefore(delivery.body(), due - 1000, delivery.atMillis());
        }
    }

    @Case
    void neverEarly() throws Exception {
        createTopic(1);
        Member member = member().start().awaitQueues(1);
        long first = now() + 4000;
        for (int i = 0; i < 20; i++) {
            long due = first + i * 137;
            send(with(message(topic, Long.toString(due)), AT, due));
        }

        List<Delivery> deliveries = member.await(20);
        differsOnApache("it rounds timers down to the second");
        for (Delivery delivery : deliveries) {
            notBefore("a timer", Long.parseLong(delivery.body()), delivery.atMillis());
        }
    }

    @Case
    void fireInOrderOfTime() throws Exception {
        createTopic(1);
        long start = now();
        send(with(message(topic, "third"), AT, start + 20_000));
        send(with(message(topic, "first"), AT, start + 10_000));
        send(with(message(topic, "second"), AT, start + 15_000));
        awaitStored("first", "second", "third");
    }

    @Case
    void inThePast() throws Exception {
        createTopic(1);
        send(with(message(topic, "overdue"), AT, now() - 60_000));
        awaitStored("overdue");
    }

    @Case
    void yearAhead() throws Exception {
        createTopic(1);
        differsOnApache("it accepts timers of three days at most");
        send(with(message(topic, "next year"), AT, now() + Duration.ofDays(365).toMillis()));
        send(with(message(topic, "soon"), AFTER_SECONDS, 2));
        awaitStored("soon");
    }

    @Case
    void impossibleTimeIsRefused() throws Exception {
        createTopic(1);
        for (Object time : List.of("tomorrow", now() + Duration.ofDays(3650).toMillis(), Long.MAX_VALUE)) {
            refused(Codes.MESSAGE_ILLEGAL, () -> send(with(message(topic, "refused"), AT, time)));
        }
        equal("offset after the refusals", 0, send(message(topic, "plain")).getQueueOffset());
    }

    @Case
    void overflowingDelayIsRefused() throws Exception {
        createTopic(1);
        differsOnApache("the due time wraps around and the message is delivered at once");
        for (String form : List.of(AFTER_MILLIS, AFTER_SECONDS)) {
            refused(Codes.MESSAGE_ILLEGAL, () -> send(with(message(topic, "refused"), form, Long.MAX_VALUE)));
        }
    }

    @Case
    void levelOverridesTimer() throws Exception {
        createTopic(1);
        Message message = with(message(topic, "by level"), AFTER_SECONDS, 3600);
        message.setDelayTimeLevel(1);
        send(message);
        awaitStored("by level");
    }

    @Case
    void inBatchIsHonouredOrRefused() throws Exception {
        createTopic(1);
        Member member = member().start().awaitQueues(1);
        long due = now() + 8000;
        try {
            servers.producer.send(List.of(with(message(topic, "a"), AT, due), with(message(topic, "b"), AT, due)));
        } catch (MQBrokerException | MQClientException refusal) {
            equal("offset after the refusal", 0, send(message(topic, "plain")).getQueueOffset());
            return;
        }
        List<Delivery> deliveries = member.await(2);
        differsOnApache("it ignores the timers of a batch");
        notBefore("the batch", due, deliveries.get(0).atMillis());
    }

    /** Delivered copies keep the timer property, which must not postpone them a second time. */
    @Case
    void notRepeatedForDeadLetter() throws Exception {
        createTopic(1);
        send(with(message(topic, "poison"), AFTER_SECONDS, 20));
        member().failingWithRetries(0).start().awaitBodies("poison");
        within(15, () -> equal("dead letters", List.of("poison"), bodies(servers.read(deadLetterTopic()))));
    }
}
