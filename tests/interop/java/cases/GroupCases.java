package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Check.within;
import static interop.Messages.numbered;

import java.util.List;

/** How push consumers share a topic. */
final class GroupCases extends Cases {
    /** Well short of the 20 s after which a client rebalances unasked. */
    private static final int NOTICE_SECONDS = 12;

    @Case
    void clustering() throws Exception {
        createTopic(4);
        Member first = member().start();
        Member second = member().start();
        Member.awaitSplit(first, second, 4);

        List<String> sent = sendAll(numbered("m", 40));
        eventually(() -> equal("delivered bodies", sent, Member.receivedBy(first, second)));
        equal("share of the first member", 20, first.received().size());
    }

    @Case
    void broadcasting() throws Exception {
        createTopic(2);
        Member first = member().broadcasting().start().awaitQueues(2);
        Member second = member().broadcasting().start().awaitQueues(2);

        List<String> sent = sendAll(numbered("m", 10));
        first.awaitBodies(sent);
        second.awaitBodies(sent);
    }

    @Case
    void groupsAreIndependent() throws Exception {
        createTopic(2);
        List<String> sent = sendAll(numbered("m", 10));
        member().start().awaitBodies(sent);
        member(newName()).start().awaitBodies(sent);
    }

    @Case
    void toldOfJoinAndLeave() throws Exception {
        createTopic(4);
        Member stayer = member().start().awaitQueues(4);

        Member visitor = member().start();
        within(NOTICE_SECONDS, () -> equal("queues after the join", 2, stayer.queues().size()));
        visitor.stop();
        within(NOTICE_SECONDS, () -> equal("queues after the leave", 4, stayer.queues().size()));
        stayer.awaitBodies(sendAll(numbered("m", 8)));
    }

    @Case
    void toldOfCrash() throws Exception {
        createTopic(4);
        Member survivor = member().start();
        Member victim = member().start();
        Member.awaitSplit(survivor, victim, 4);

        victim.crash();
        within(NOTICE_SECONDS, () -> equal("queues after the crash", 4, survivor.queues().size()));
        survivor.awaitBodies(sendAll(numbered("m", 8)));
    }
}
