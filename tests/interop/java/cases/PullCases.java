package interop;

import static interop.Check.equal;
import static interop.Check.notBefore;
import static interop.Check.pause;
import static interop.Check.that;
import static interop.Messages.bodies;
import static interop.Messages.message;
import static interop.Messages.numbered;
import static interop.Messages.tagged;

import java.util.List;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;

/** The outcomes of a pull, and long polling. */
final class PullCases extends Cases {
    @Case
    void inPages() throws Exception {
        createTopic(1);
        List<String> sent = sendAll(numbered("m", 7));
        servers.await(topic, 7);
        var consumer = pullConsumer();

        PullResult first = consumer.pull(queue, "*", 0, 5);
        expect(PullStatus.FOUND, 5, first);
        equal("first page", sent.subList(0, 5), bodies(first.getMsgFoundList()));
        equal("minimum", 0, first.getMinOffset());
        equal("maximum", 7, first.getMaxOffset());

        PullResult second = consumer.pull(queue, "*", 5, 5);
        expect(PullStatus.FOUND, 7, second);
        equal("second page", sent.subList(5, 7), bodies(second.getMsgFoundList()));
        expect(PullStatus.NO_NEW_MSG, 7, consumer.pull(queue, "*", 7, 5));
    }

    @Case
    void emptyQueue() throws Exception {
        createTopic(1);
        expect(PullStatus.NO_NEW_MSG, 0, pullConsumer().pull(queue, "*", 0, 1));
    }

    @Case
    void pastTheEnd() throws Exception {
        createTopic(1);
        sendAll(numbered("m", 3));
        servers.await(topic, 3);
        servers.storeOffset(group, queue, 1);
        expect(PullStatus.OFFSET_ILLEGAL, 3, pullConsumer().pull(queue, "*", 100, 1));
    }

    @Case
    void pastTheEndWithoutOffset() throws Exception {
        createTopic(1);
        sendAll(numbered("m", 3));
        servers.await(topic, 3);
        PullResult result = pullConsumer().pull(queue, "*", 100, 1);
        differsOnApache("it moves a group that has read nothing to the queue's end");
        expect(PullStatus.OFFSET_ILLEGAL, 0, result);
    }

    @Case
    void nothingMatches() throws Exception {
        createTopic(1);
        send(tagged(topic, "red", "one"));
        send(tagged(topic, "red", "two"));
        servers.await(topic, 2);
        expect(PullStatus.NO_MATCHED_MSG, 2, pullConsumer().pull(queue, "blue", 0, 32));
    }

    @Case
    void heldUntilMessageArrives() throws Exception {
        createTopic(1);
        Future<PullResult> held = holdPull();
        pause(2);
        that(!held.isDone(), "the pull of an empty queue was not held");

        send(message(topic, "awaited"));
        // Well short of the 20 s after which the broker answers anyway.
        PullResult result = held.get(10, TimeUnit.SECONDS);
        expect(PullStatus.FOUND, 1, result);
        equal("bodies", List.of("awaited"), bodies(result.getMsgFoundList()));
    }

    @Case
    void heldUntilTimeout() throws Exception {
        createTopic(1);
        long start = now();
        expect(PullStatus.NO_NEW_MSG, 0, holdPull().get());
        notBefore("the empty answer", start + 19_900, now());
    }

    private Future<PullResult> holdPull() throws Exception {
        var consumer = pullConsumer();
        consumer.setConsumerTimeoutMillisWhenSuspend(45_000);
        var pull = new FutureTask<>(() -> consumer.pullBlockIfNotFound(queue, "*", 0, 32));
        new Thread(pull).start();
        return pull;
    }

    private static void expect(PullStatus status, long nextOffset, PullResult result) {
        equal("status", status, result.getPullStatus());
        equal("next offset", nextOffset, result.getNextBeginOffset());
    }
}
