package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Check.pause;
import static interop.Check.that;
import static interop.Check.within;
import static interop.Messages.message;
import static interop.Messages.tagged;

import java.util.List;
import java.util.Set;
import java.util.TreeSet;
import org.apache.rocketmq.common.message.MessageQueue;

/** A rolling deployment in which old and new members of a group subscribe to different things. */
final class DisagreementCases extends Cases {
    @Case
    void onTags() throws Exception {
        createTopic(2);
        losesNothing(member().tags("old"), member().tags("old || new"));
    }

    @Case
    void onSql() throws Exception {
        createTopic(2);
        losesNothing(member().sql("TAGS = 'old'"), member().sql("TAGS IN ('old', 'new')"));
    }

    @Case
    void onTopics() throws Exception {
        createTopic(2);
        String added = newName();
        servers.createTopic(added, 2);
        Member updated = member();
        updated.consumer.subscribe(added, "*");
        updated.start().awaitQueues(2);
        Member outdated = member().start();
        Member.awaitSplit(outdated, updated, 2);

        outdated.instance().sendHeartbeatToAllBrokerWithLock();
        send(message(added, "in queue 0"), Servers.queue(added, 0));
        send(message(added, "in queue 1"), Servers.queue(added, 1));
        differsOnApache("a heartbeat unsubscribes the group from every topic that it does not name");
        // One queue of the added topic falls to the member that does not read it, and has to wait.
        within(30, () -> that(!updated.received().isEmpty(), "the added topic is no longer subscribed"));

        outdated.stop();
        updated.awaitBodies("in queue 0", "in queue 1");
    }

    private void losesNothing(Member outdated, Member updated) throws Exception {
        updated.start().awaitQueues(2);
        outdated.start();
        Member.awaitSplit(outdated, updated, 2);

        Set<String> sent = new TreeSet<>();
        for (MessageQueue target : servers.queues(topic)) {
            for (String tag : List.of("old", "new", "old")) {
                String body = tag + "-" + sent.size();
                send(tagged(topic, tag, body), target);
                sent.add(body);
            }
        }
        eventually(() -> that(!updated.received().isEmpty(), "the updated member got nothing"));
        eventually(() -> that(!outdated.received().isEmpty(), "the outdated member got nothing"));
        pause(3);
        differsOnApache("it filters for every member by the latest subscription, and skips the rest");
        within(30, () -> equal("deliveries to the updated member", 3, updated.received().size()));
        that(outdated.received().stream().allMatch(body -> body.startsWith("old")), "got " + outdated.received());

        outdated.stop();
        within(30, () -> equal("delivered bodies", sent, new TreeSet<>(Member.receivedBy(outdated, updated))));
    }
}
