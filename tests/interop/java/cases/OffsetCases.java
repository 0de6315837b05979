package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Check.that;
import static interop.Messages.message;
import static interop.Messages.numbered;

import java.util.List;
import org.apache.rocketmq.client.MQAdmin;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** A queue's offsets, and those that the broker keeps for a group. */
final class OffsetCases extends Cases {
    @Case
    void minimumAndMaximum() throws Exception {
        createTopic(2);
        MQAdmin admin = servers.admin();
        equal("maximum of an empty queue", 0, admin.maxOffset(queue));

        sendAll(numbered("m", 5));
        List<MessageExt> stored = servers.await(topic, 5);
        equal("minimum", 0, admin.minOffset(queue));
        equal("maximum of queue 0", 3, admin.maxOffset(queue));
        equal("maximum of queue 1", 2, admin.maxOffset(Servers.queue(topic, 1)));
        equal("earliest store time", stored.get(0).getStoreTimestamp(), admin.earliestMsgStoreTime(queue));
    }

    @Case
    void byTime() throws Exception {
        createTopic(1);
        for (String body : numbered("m", 4)) {
            send(message(topic, body));
            // Gives each message a store time of its own.
            Thread.sleep(20);
        }
        MQAdmin admin = servers.admin();

        for (MessageExt stored : servers.await(topic, 4)) {
            long time = stored.getStoreTimestamp();
            equal("just before a message", stored.getQueueOffset(), admin.searchOffset(queue, time - 1));
            equal("at a message", stored.getQueueOffset(), admin.searchOffset(queue, time));
            equal("just after a message", stored.getQueueOffset() + 1, admin.searchOffset(queue, time + 1));
        }
        equal("at the earliest time", 0, admin.searchOffset(queue, 0));
        equal("at the latest time", 4, admin.searchOffset(queue, Long.MAX_VALUE));
    }

    @Case
    void storedPerGroupAndQueue() throws Exception {
        createTopic(2);
        sendAll(numbered("m", 10));
        servers.await(topic, 10);
        MessageQueue otherQueue = Servers.queue(topic, 1);
        String otherGroup = newName();

        servers.storeOffset(group, queue, 5);
        servers.storeOffset(group, otherQueue, 3);
        servers.storeOffset(otherGroup, queue, 1);
        equal("offset", 5, servers.storedOffset(group, queue));
        equal("offset in the other queue", 3, servers.storedOffset(group, otherQueue));
        equal("offset of the other group", 1, servers.storedOffset(otherGroup, queue));

        servers.storeOffset(group, queue, 2);
        equal("offset after moving back", 2, servers.storedOffset(group, queue));
    }

    @Case
    void groupResumes() throws Exception {
        createTopic(1);
        Member first = member().start();
        first.awaitBodies(sendAll(numbered("early", 5)));
        eventually(() -> equal("stored offset", 5, servers.storedOffset(group, queue)));
        first.stop();

        List<String> late = sendAll(numbered("late", 5));
        member().start().awaitBodies(late);
    }

    @Case
    void neverStoredPastTheEnd() throws Exception {
        createTopic(1);
        sendAll(numbered("m", 3));
        servers.await(topic, 3);
        try {
            servers.storeOffset(group, queue, 100);
        } catch (MQBrokerException refusal) {
            // Refusing the offset is as good as ignoring or lowering it.
        }
        differsOnApache("it stores any offset");
        long stored = servers.storedOffset(group, queue);
        that(stored >= 0 && stored <= 3, "the offset in a queue of 3 messages is " + stored);
    }
}
