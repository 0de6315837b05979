package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Check.notBefore;
import static interop.Messages.bodies;
import static interop.Messages.body;
import static interop.Messages.message;
import static interop.Messages.sorted;
import static interop.Messages.with;

import java.util.List;
import java.util.Set;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Retries, delays and timers across a restart. */
final class WaitingRestartCases extends Cases {
    private static final int LEVEL = Settings.HIGHEST_DELAY_LEVEL;
    private static final long WAIT_MILLIS = Settings.delayMillis(LEVEL);

    @Case
    @SuppressWarnings("deprecation")
    void pendingRetry() throws Exception {
        createTopic(1);
        send(message(topic, "retried"));
        MessageExt stored = servers.await(topic, 1).get(0);
        var consumer = pullConsumer();
        consumer.pull(queue, "*", 0, 1);
        long due = Restart.rightAfter(() -> {
            long before = now();
            consumer.sendMessageBack(stored, LEVEL, queue.getBrokerName());
            return before + WAIT_MILLIS;
        });

        MessageExt retry = servers.await(retryTopic(), 1).get(0);
        notBefore("the retry", due, now());
        equal("body", "retried", body(retry));
        equal("retry count", 1, retry.getReconsumeTimes());
        equal("original topic", topic, retry.getProperty("RETRY_TOPIC"));
    }

    @Case
    void deadLetter() throws Exception {
        createTopic(1);
        send(message(topic, "poison"));
        Member member = member().failingWithRetries(0).start();
        servers.await(deadLetterTopic(), 1);
        member.stop();
        Restart.now();
        equal("dead letters", List.of("poison"), bodies(servers.await(deadLetterTopic(), 1)));
    }

    @Case
    void pendingDelay() throws Exception {
        createTopic(1);
        long due = Restart.rightAfter(() -> {
            long before = now();
            send(with(message(topic, "delayed"), "DELAY", LEVEL));
            return before + WAIT_MILLIS;
        });
        awaitStored("delayed");
        notBefore("the message", due, now());
    }

    @Case
    void pendingTimers() throws Exception {
        createTopic(1);
        long due = Restart.rightAfter(() -> {
            // On a whole second, which Apache's rounding leaves alone.
            long time = (now() + WAIT_MILLIS) / 1000 * 1000;
            send(timed("due later", time));
            send(timed("due while down", now() + 2000));
            return time;
        });
        awaitDistinct("due while down", "due later");
        notBefore("the timer", due - 1000, now());
        differsOnApache("after a crash it can fire a timer twice");
        equal("stored bodies", List.of("due while down", "due later"), bodies(servers.read(topic)));
    }

    @Case
    void firedOnesAreNotRepeated() throws Exception {
        createTopic(1);
        Restart.rightAfter(() -> {
            send(with(message(topic, "delayed"), "DELAY", 1));
            send(timed("timed", now() + 1500));
            return servers.await(topic, 2);
        });
        send(timed("marker", now() + 5000));
        awaitDistinct("delayed", "timed", "marker");

        differsOnApache("after a crash it repeats what fired since its last checkpoint");
        equal("stored bodies", List.of("delayed", "marker", "timed"), sorted(bodies(servers.read(topic))));
    }

    @Case
    void recalledBefore() throws Exception {
        createTopic(1);
        Restart.rightAfter(() -> {
            long due = now() + WAIT_MILLIS;
            send(timed("marker", due + 3000));
            return servers.producer.recallMessage(topic, send(timed("recalled", due)).getRecallHandle());
        });
        awaitDistinct("marker");
    }

    @Case
    void recalledAfter() throws Exception {
        createTopic(1);
        SendResult distant = send(timed("distant", now() + 3_600_000));
        SendResult near = Restart.rightAfter(() -> {
            long due = now() + 50_000;
            send(timed("marker", due + 3000));
            return send(timed("near", due));
        });
        equal("recalled id", distant.getMsgId(), servers.producer.recallMessage(topic, distant.getRecallHandle()));

        differsOnApache("on a busy machine its restart can outlast the timer");
        servers.producer.recallMessage(topic, near.getRecallHandle());
        awaitDistinct("marker");
    }

    private void awaitDistinct(String... expected) throws Exception {
        eventually(() -> equal("stored bodies", Set.of(expected), Set.copyOf(bodies(servers.read(topic)))));
    }

    private Message timed(String body, long due) {
        Message message = message(topic, body);
        message.setDeliverTimeMs(due);
        return message;
    }
}
