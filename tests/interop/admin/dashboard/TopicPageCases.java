package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Check.refused;
import static interop.Check.that;
import static interop.Messages.numbered;

import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.common.TopicConfig;

/** The topic page. */
final class TopicPageCases extends DashboardCases {
    @Case
    void createsListsAndDeletes() throws Exception {
        var config = new TopicConfig(topic, 3, 2, Servers.READ | Servers.WRITE);
        config.setAttributes(Map.of("+message.type", "NORMAL"));
        admin.createAndUpdateTopicConfig(broker, config);
        eventually(() -> that(admin.fetchAllTopicList().getTopicList().contains(topic), "the topic is not listed"));
        Set<String> builtIn = servers.api().getSystemTopicList(Servers.TIMEOUT_MILLIS).getTopicList();
        that(builtIn.containsAll(Set.of("TBW102", Settings.CLUSTER)), "the built-in topics are " + builtIn);
        that(!builtIn.contains(topic), "the topic counts as built in");

        TopicConfig listed = admin.getAllTopicConfig(broker, Servers.TIMEOUT_MILLIS).getTopicConfigTable().get(topic);
        for (TopicConfig shown : List.of(listed, admin.examineTopicConfig(broker, topic))) {
            equal("queues", List.of(3, 2), List.of(shown.getReadQueueNums(), shown.getWriteQueueNums()));
            equal("attributes", Map.of("message.type", "NORMAL"), shown.getAttributes());
        }

        admin.deleteTopicInBroker(Set.of(broker), topic);
        admin.deleteTopicInNameServer(Set.of(servers.namesrvAddr), topic);
        refused(Codes.TOPIC_NOT_EXIST, () -> admin.examineTopicRouteInfo(topic));
    }

    @Case
    void statusAndConsumers() throws Exception {
        consumed(3);
        var offsets = admin.examineTopicStats(topic).getOffsetTable().get(queue);
        equal("offsets", List.of(0L, 3L), List.of(offsets.getMinOffset(), offsets.getMaxOffset()));
        equal("last update", servers.read(topic).get(2).getStoreTimestamp(), offsets.getLastUpdateTimestamp());
        that(admin.queryTopicConsumeByWho(topic).getGroupList().contains(group), "the group is not listed");
        equal("queues", Set.of(queue), admin.examineConsumeStats(group, topic).getOffsetTable().keySet());
    }

    @Case
    void resetsAndSkips() throws Exception {
        createTopic(1);
        sendAll(numbered("m", 3));
        servers.storeOffset(group, queue, 1);
        equal("after a skip", Map.of(queue, 3L), admin.resetOffsetByTimestamp(topic, group, -1, true));
        equal("after a reset", Map.of(queue, 0L), admin.resetOffsetByTimestamp(topic, group, 1, true));
        member().start().awaitBodies(numbered("m", 3));
    }
}
