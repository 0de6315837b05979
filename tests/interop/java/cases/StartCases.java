package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Check.that;
import static interop.Check.within;
import static interop.Messages.message;
import static interop.Messages.numbered;

import java.util.List;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;

/** Where a group without stored offsets begins. */
final class StartCases extends Cases {
    @Case
    void fromFirstOffset() throws Exception {
        createTopic(4);
        List<String> backlog = sendAll(numbered("backlog", 200));
        member().start().awaitBodies(backlog);
    }

    /** Programs that send before their consumer is up depend on this, whatever the option's name says. */
    @Case
    void fromLastOffsetReplaysYoungTopic() throws Exception {
        createTopic(2);
        List<String> backlog = sendAll(numbered("backlog", 6));
        servers.await(topic, 6);
        member().from(ConsumeFromWhere.CONSUME_FROM_LAST_OFFSET).start().awaitBodies(backlog);
    }

    /** A client raises its subscription's version on its first rebalance, and does not always say so. */
    @Case
    void withoutWaitingForHeartbeat() throws Exception {
        createTopic(1);
        send(message(topic, "waiting"));
        differsOnApache("it refuses pulls whose subscription is newer than the last heartbeat's");
        for (int i = 0; i < 4; i++) {
            Member member = member(newName());
            member.consumer.setHeartbeatBrokerInterval(300_000);
            member.start();
            within(30, () -> equal("deliveries", List.of("waiting"), member.received()));
            member.stop();
        }
    }

    @Case
    void emptyQueueStartsAtZero() throws Exception {
        createTopic(1);
        differsOnApache("it answers \"not found\", so a message sent just then is skipped");
        equal("offset", 0, servers.storedOffset(group, queue));
    }

    @Case
    void fromTimestamp() throws Exception {
        createTopic(1);
        send(message(topic, "before"));
        // The option has a resolution of one second.
        long boundary = (now() / 1000 + 1) * 1000;
        eventually(() -> that(now() > boundary, "the clock stands still"));
        send(message(topic, "after"));
        servers.await(topic, 2);

        Member member = member().from(ConsumeFromWhere.CONSUME_FROM_TIMESTAMP);
        member.consumer.setConsumeTimestamp(UtilAll.timeMillisToHumanString3(boundary));
        member.start();
        eventually(() -> equal("stored offset", 2, servers.storedOffset(group, queue)));
        differsOnApache("it replays a young topic whatever time the consumer asks for");
        equal("delivered bodies", List.of("after"), member.received());
    }

    @Case
    void addedQueueIsReadFromItsStart() throws Exception {
        createTopic(1);
        Member member = member().from(ConsumeFromWhere.CONSUME_FROM_LAST_OFFSET);
        member.consumer.setPollNameServerInterval(5000);
        member.start().awaitQueues(1);

        createTopic(2);
        send(message(topic, "in the new queue"), Servers.queue(topic, 1));
        member.awaitBodies("in the new queue");
    }
}
