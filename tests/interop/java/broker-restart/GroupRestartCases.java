package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Check.notBefore;
import static interop.Check.pause;
import static interop.Check.refused;
import static interop.Check.within;
import static interop.Messages.numbered;
import static interop.Messages.tagged;
import static interop.Messages.with;

import java.util.List;
import java.util.Set;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;

/** Groups, their progress, filters and locks across a restart. */
final class GroupRestartCases extends Cases {
    /** Offsets are saved every second, but by Apache not in its first ten. */
    private static final int SAVE_SECONDS = 12;

    @Case
    void settings() throws Exception {
        createTopic(1);
        var disabled = new SubscriptionGroupConfig();
        disabled.setGroupName(group);
        disabled.setConsumeEnable(false);
        Restart.rightAfter(() -> {
            servers.api().createSubscriptionGroup(servers.brokerAddrs.get(0), disabled, Servers.TIMEOUT_MILLIS);
            return null;
        });

        var consumer = pullConsumer();
        refused(Codes.NO_PERMISSION, () -> consumer.pull(queue, "*", 0, 1));
    }

    @Case
    void offsets() throws Exception {
        createTopic(1);
        List<String> sent = sendAll(numbered("m", 5));
        servers.await(topic, 5);
        servers.storeOffset(group, queue, 3);
        pause(SAVE_SECONDS);
        Restart.now();

        eventually(() -> equal("stored offset", 3, servers.storedOffset(group, queue)));
        member().start().awaitBodies(sent.subList(3, 5));
    }

    @Case
    void retryTopicWithoutMembers() throws Exception {
        createTopic(1);
        member().start().awaitRetryQueue().stop();
        Restart.now();
        eventually(() -> equal("route", List.of("broker-a read=1 write=1 perm=6"), servers.route(retryTopic())));
    }

    @Case
    void runningMembersKeepTheirFilters() throws Exception {
        createTopic(1);
        Member byTag = member().tags("red").start();
        Member bySql = member(newName()).sql("price > 10").start();
        sendRedAndDear("before");
        byTag.awaitBodies("red before");
        bySql.awaitBodies("dear before");
        Restart.now();

        sendRedAndDear("after");
        byTag.awaitBodies("red before", "red after");
        bySql.awaitBodies("dear before", "dear after");
    }

    private void sendRedAndDear(String when) throws Exception {
        send(with(tagged(topic, "red", "red " + when), "price", 5));
        send(with(tagged(topic, "blue", "dear " + when), "price", 50));
    }

    @Case
    void lockHasNoSecondHolder() throws Exception {
        createTopic(1);
        var locks = new Locks(servers, group);
        long claimed = Restart.rightAfter(() -> {
            long before = now();
            equal("claim", Set.of(queue), locks.claim("holder", queue));
            return before;
        });

        within(100, () -> equal("rival's claim", Set.of(queue), locks.claim("rival", queue)));
        differsOnApache("it keeps locks only in memory");
        notBefore("the second holder", claimed + Member.LOCK_TRUST_MILLIS, now());
    }

    @Case
    void orderlyMemberCarriesOn() throws Exception {
        createTopic(1);
        Member member = member().startOrderly();
        member.awaitBodies(sendAll(List.of("a", "b")));
        eventually(() -> equal("stored offset", 2, servers.storedOffset(group, queue)));
        pause(2);
        Restart.now();

        sendAll(List.of("c", "d"));
        within(100, () -> equal("deliveries", List.of("a", "b", "c", "d"), member.received()));
    }
}
