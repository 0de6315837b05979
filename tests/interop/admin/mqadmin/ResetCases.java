package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Check.that;
import static interop.Messages.bodies;
import static interop.Messages.message;

import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;

/** Moving a group's offsets, and whether its consumers follow. */
final class ResetCases extends MqadminCases {
    @Case
    void offline() throws Exception {
        List<String> sent = createBacklog(6);
        servers.storeOffset(group, queue, 5);
        resetTo(2);
        differsOnApache("it skips even without force");
        mqadmin("resetOffsetByTime -g %s -t %s -s now -f false", group, topic);
        equal("offset after a reset that may not skip", 2, servers.storedOffset(group, queue));
        member().start().awaitBodies(sent.subList(2, 6));
    }

    @Case
    void offlineSkip() throws Exception {
        createBacklog(6);
        servers.storeOffset(group, queue, 1);
        mqadmin("skipAccumulatedMessage -g %s -t %s", group, topic).shows("broker-a 0 6");
        send(message(topic, "new"));
        member().start().awaitBodies("new");
    }

    @Case
    void cloned() throws Exception {
        List<String> sent = createBacklog(6);
        servers.storeOffset(group, queue, 4);
        String copy = newName();
        mqadmin("updateSubGroup -c %s -g %s", CLUSTER, copy);
        differsOnApache("it has no retry topic before a consumer joins, and the tool needs one");
        mqadmin("cloneGroupOffset -s %s -d %s -t %s", group, copy, topic);
        member(copy).start().awaitBodies(sent.subList(4, 6));
    }

    @Case
    void pushConsumerReplays() throws Exception {
        createBacklog(6);
        expectReplay(member().start());
        awaitOffset(6);
    }

    @Case
    void orderlyConsumerReplays() throws Exception {
        createBacklog(6);
        expectReplay(member().startOrderly());
    }

    @Case
    void broadcastingConsumerReplays() throws Exception {
        createBacklog(6);
        expectReplay(member().broadcasting().start());
        differsOnApache("it stores the offsets of a broadcasting group");
        // Its members keep their own offsets, so one stored here would show as lag for ever.
        mqadmin("brokerConsumeStats -b %s", broker).lacks(group);
    }

    @Case
    void stuckConsumerSkips() throws Exception {
        createBacklog(6);
        Member member = member().handling(delivery -> delivery.body().equals("new")).startOrderly();
        eventually(() -> that(member.received().contains("m-000"), "nothing was delivered"));
        mqadmin("skipAccumulatedMessage -g %s -t %s", group, topic).shows("broker-a 0 6");
        send(message(topic, "new"));
        awaitOffset(7);
        equal("delivered bodies", Set.of("m-000", "new"), Set.copyOf(member.received()));
    }

    @Case
    void litePullConsumerReplays() throws Exception {
        List<String> sent = createBacklog(6);
        var consumer = servers.connect(new DefaultLitePullConsumer(group), newName());
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setPullThreadNums(1);
        consumer.subscribe(topic, "*");
        consumer.start();
        atEnd(consumer::shutdown);
        awaitPolled(consumer, sent);
        resetTo(4);
        awaitPolled(consumer, sent.subList(4, 6));
    }

    private void resetTo(int offset) throws Exception {
        mqadmin("resetOffsetByTime -g %s -t %s -s %d", group, topic, storeTime(offset)).shows("broker-a 0 %d", offset);
    }

    private void expectReplay(Member member) throws Exception {
        member.await(6);
        resetTo(4);
        eventually(() -> {
            List<String> received = member.received();
            equal("replayed bodies", Set.of("m-004", "m-005"), Set.copyOf(received.subList(6, received.size())));
        });
    }

    private static void awaitPolled(DefaultLitePullConsumer consumer, List<String> expected) throws Exception {
        List<String> polled = new ArrayList<>();
        eventually(() -> {
            polled.addAll(bodies(consumer.poll(500)));
            equal("polled bodies", expected, polled);
        });
    }
}
