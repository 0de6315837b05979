package interop;

import static interop.Check.eventually;
import static interop.Check.refused;
import static interop.Messages.keyed;
import static interop.Messages.message;
import static interop.Messages.numbered;

/** The commands for topics. */
final class TopicCases extends MqadminCases {
    @Case
    void createdAndChanged() throws Exception {
        mqadmin("updateTopic -c %s -t %s -r 3 -w 2", CLUSTER, topic).shows("create topic to %s success.", broker);
        awaitRoute("3 2 6");
        mqadmin("updateTopicPerm -c %s -t %s -p 4", CLUSTER, topic).shows("from 6 to 4");
        differsOnApache("it can keep the old route, or take a send to a read-only topic");
        awaitRoute("3 2 4");
        refused(Codes.NO_PERMISSION, () -> servers.producer.send(message(topic, "refused"), queue));
    }

    @Case
    void listed() throws Exception {
        createBacklog(1);
        servers.storeOffset(group, queue, 1);
        mqadmin("topicList").shows(topic);
        mqadmin("topicClusterList -t %s", topic).shows(CLUSTER);
        mqadmin("topicRoute -t %s", topic).mentions("\"" + broker + "\"").mentions("\"readQueueNums\":1");
        // It stops at a topic that another case deletes meanwhile.
        eventually(() -> mqadmin("topicList -c").shows("%s %s %s", CLUSTER, topic, group));
    }

    @Case
    void status() throws Exception {
        createTopic(2);
        sendAll(numbered("m", 5));
        long newest = servers.await(topic, 5).get(2).getStoreTimestamp();
        mqadmin("topicStatus -t %s", topic)
            .shows("broker-a 0 0 3 %tF %<tT,%<tL", newest)
            .shows("broker-a 1 0 2");
    }

    @Case
    void statistics() throws Exception {
        createBacklog(4);
        member().start().await(4);
        awaitOffset(4);
        differsOnApache("it samples its counts only now and then");
        mqadmin("statsAll -t %s", topic).shows("%s %s 0 * * 4 4", topic, group);
    }

    @Case
    void deletedWithMessagesAndOffsets() throws Exception {
        createBacklog(3);
        send(keyed(topic, "key", "keyed"));
        servers.storeOffset(group, queue, 2);
        mqadmin("deleteTopic -c %s -t %s", CLUSTER, topic);
        mqadminRefused(Codes.TOPIC_NOT_EXIST, "topicRoute -t %s", topic);
        differsOnApache("it has no retry topic before a consumer joins, and the tool needs one");
        expectNoOffsets();

        createTopic(1);
        mqadmin("topicStatus -t %s", topic).shows("broker-a 0 0 0");
        expectNoOffsets();
        refused(Codes.NO_MESSAGE, () -> servers.findByKey(topic, "key", 1));
    }

    private void awaitRoute(String queuesAndPermission) throws Exception {
        eventually(() -> mqadmin("topicRoute -t %s -l", topic).shows("{0=%s} %s", broker, queuesAndPermission));
    }

    private void expectNoOffsets() throws Exception {
        mqadminRefused(Codes.CONSUMER_NOT_ONLINE, "consumerProgress -g %s", group).shows("offset table is empty,");
    }
}
