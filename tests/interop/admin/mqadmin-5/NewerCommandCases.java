package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Messages.numbered;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.common.message.MessageQueue;

/** The commands and options that 4.9 lacks. */
final class NewerCommandCases extends MqadminCases {
    @Case
    void topicsFromFile() throws Exception {
        String other = newName();
        Path list = Files.writeString(Path.of(topic + ".json"), """
            [{"topicName": "%s", "readQueueNums": 2, "writeQueueNums": 2, "perm": 6},
             {"topicName": "%s", "readQueueNums": 3, "writeQueueNums": 1, "perm": 4}]""".formatted(topic, other));
        mqadmin("updateTopicList -c %s -f %s", CLUSTER, list);
        eventually(() -> equal("first route", List.of("broker-a read=2 write=2 perm=6"), servers.route(topic)));
        eventually(() -> equal("second route", List.of("broker-a read=3 write=1 perm=4"), servers.route(other)));
    }

    @Case
    void groupsFromFile() throws Exception {
        String other = newName();
        Path list = Files.writeString(Path.of(topic + ".json"), """
            [{"groupName": "%s", "retryMaxTimes": 4}, {"groupName": "%s", "consumeMessageOrderly": true}]
            """.formatted(group, other));
        mqadmin("updateSubGroupList -c %s -f %s", CLUSTER, list);
        mqadmin("getConsumerConfig -g %s", group).shows("retryMaxTimes = 4");
        mqadmin("getConsumerConfig -g %s", other).shows("consumeMessageOrderly = true");
    }

    @Case
    void topicAttributes() throws Exception {
        mqadmin("updateTopic -c %s -t %s -a +message.type=FIFO", CLUSTER, topic);
        mqadmin("updateTopic -c %s -t %s -r 2 -w 2", CLUSTER, topic);
        var settings = servers.api().getTopicConfig(broker, topic, Servers.TIMEOUT_MILLIS);
        equal("attributes", Map.of("message.type", "FIFO"), settings.getAttributes());
    }

    @Case
    void resetOfOneQueue() throws Exception {
        createTopic(2);
        sendAll(numbered("m", 8));
        MessageQueue other = Servers.queue(topic, 1);
        servers.storeOffset(group, queue, 1);
        servers.storeOffset(group, other, 1);
        mqadmin("resetOffsetByTime -g %s -t %s -s now -b %s -q 0 -o 3", group, topic, broker);
        equal("offset", 3, servers.storedOffset(group, queue));
        equal("offset in the other queue", 1, servers.storedOffset(group, other));
    }

    @Case
    void internalsAreNotSupported() throws Exception {
        differsOnApache("they are its internals");
        for (String command : List.of(
            "checkRocksdbCqWriteProgress -c " + CLUSTER + " -n " + servers.namesrvAddr,
            "getColdDataFlowCtrInfo -b " + broker,
            "setCommitLogReadAheadMode -m 0 -b " + broker,
            "addBroker -b broker.conf -c " + broker,
            "updateStaticTopic -qn 2 -t " + topic + " -c " + CLUSTER)) {
            mqadminRefused(Codes.NOT_SUPPORTED, command).shows("not supported");
        }
    }
}
