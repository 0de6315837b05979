package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Check.notBefore;
import static interop.Check.that;
import static interop.Check.within;
import static interop.Messages.bodies;
import static interop.Messages.numbered;

import java.util.List;
import java.util.stream.IntStream;

/** Orderly consumers and the queue locks behind them. */
final class OrderCases extends Cases {
    @Case
    void withinEachQueue() throws Exception {
        createTopic(4);
        List<String> sent = sendAll(numbered("m", 100));
        Member member = member().startOrderly();
        member.awaitBodies(sent);

        for (int id = 0; id < 4; id++) {
            int queueId = id;
            equal("bodies of queue " + id,
                IntStream.range(0, 25).mapToObj(i -> sent.get(4 * i + queueId)).toList(),
                member.deliveries().stream().filter(d -> d.message().getQueueId() == queueId).map(Delivery::body)
                    .toList());
        }
    }

    @Case
    void failureHoldsQueue() throws Exception {
        createTopic(1);
        sendAll(List.of("a", "b", "c"));
        Member member = member().handling(d -> !d.body().equals("b") || d.reconsumeTimes() == 2).startOrderly();
        eventually(() -> equal("deliveries", List.of("a", "b", "b", "b", "c"), member.received()));
    }

    @Case
    void deadLetterAtLimit() throws Exception {
        createTopic(1);
        sendAll(List.of("poison", "next"));
        Member member = member().failingWithRetries(1).handling(d -> d.body().equals("next")).startOrderly();

        equal("dead letters", List.of("poison"), bodies(servers.await(deadLetterTopic(), 1)));
        eventually(() -> equal("deliveries", List.of("poison", "poison", "next"), member.received()));
    }

    @Case
    void takeoverAfterLeave() throws Exception {
        createTopic(1);
        Member holder = holderThatHasConsumed();
        holder.stop();

        Member successor = member().startOrderly();
        List<String> late = sendAll(numbered("late", 5));
        eventually(() -> equal("deliveries", late, successor.received()));
    }

    @Case
    void takeoverAfterCrash() throws Exception {
        createTopic(1);
        Member holder = holderThatHasConsumed();
        long renewed = now();
        holder.renewLocks();
        holder.crash();

        Member successor = member().startOrderly();
        List<String> late = sendAll(numbered("late", 5));
        within(100, () -> equal("deliveries", late, successor.received()));
        long takeover = successor.deliveries().get(0).atMillis();
        notBefore("the takeover", renewed + Member.LOCK_TRUST_MILLIS, takeover);

        differsOnApache("a dead holder keeps its lock for 60 s");
        // The promise is 35 s; the rest allows for a busy machine.
        that(takeover - renewed < 55_000, "the takeover took " + (takeover - renewed) + " ms");
    }

    private Member holderThatHasConsumed() throws Exception {
        Member holder = member().startOrderly();
        holder.awaitBodies(sendAll(numbered("early", 5)));
        eventually(() -> equal("stored offset", 5, servers.storedOffset(group, queue)));
        return holder;
    }
}
