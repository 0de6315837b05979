package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Check.refused;
import static interop.Check.that;
import static interop.Messages.numbered;

import java.util.List;
import java.util.Set;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;

/** The consumer page. */
final class ConsumerPageCases extends DashboardCases {
    @Case
    void createsListsAndDeletes() throws Exception {
        var config = new SubscriptionGroupConfig();
        config.setGroupName(group);
        config.setRetryMaxTimes(5);
        admin.createAndUpdateSubscriptionGroupConfig(broker, config);
        equal("listed settings", config, listed());

        admin.deleteSubscriptionGroup(broker, group, true);
        for (String own : List.of(retryTopic(), deadLetterTopic())) {
            admin.deleteTopicInBroker(Set.of(broker), own);
            admin.deleteTopicInNameServer(Set.of(servers.namesrvAddr), own);
        }
        equal("settings after deletion", null, listed());
        refused(Codes.TOPIC_NOT_EXIST, () -> admin.examineConsumeStats(group));
    }

    @Case
    void progressAndClients() throws Exception {
        Member member = consumed(3);
        String clientId = member.instance().getClientId();
        var connections = admin.examineConsumerConnectionInfo(group);
        equal("client id", clientId, connections.getConnectionSet().iterator().next().getClientId());
        equal("subscription", "*", connections.getSubscriptionTable().get(topic).getSubString());
        that(admin.getConsumerRunningInfo(group, clientId, false).getMqTable().containsKey(queue), "no queue is held");
        equal("offsets in memory", 3, admin.getConsumeStatus(topic, group, "").get(clientId).get(queue).longValue());

        member.stop();
        sendAll(numbered("late", 2));
        eventually(() -> equal("lag", 2, admin.examineConsumeStats(group).computeTotalDiff()));
        refused(Codes.CONSUMER_NOT_ONLINE, () -> admin.examineConsumerConnectionInfo(group));
    }

    private SubscriptionGroupConfig listed() throws Exception {
        return admin.getAllSubscriptionGroup(broker, Servers.TIMEOUT_MILLIS).getSubscriptionGroupTable().get(group);
    }
}
