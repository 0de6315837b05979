package interop;

import static interop.Check.equal;
import static interop.Check.refused;
import static interop.Check.that;
import static interop.Messages.bodies;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.apache.rocketmq.common.message.MessageExt;

/** The commands that describe a broker or a name server. */
final class BrokerCases extends MqadminCases {
    @Case
    void clusterList() throws Exception {
        createBacklog(3);
        if (IS_VERSION_4) {
            differsOnApache("it lacks a figure that this tool needs");
        }
        mqadmin("clusterList").shows("%s broker-a 0 %s V5_5_1", CLUSTER, broker).lacks("null");
        String[] totals = mqadmin("clusterList -m").after(CLUSTER + " broker-a").split(" ");
        that(Long.parseLong(totals[0]) + Long.parseLong(totals[2]) >= 3, "the sends are not counted");
    }

    @Case
    void status() throws Exception {
        createBacklog(3);
        MessageExt last = servers.read(topic).get(2);
        Output status = mqadmin("brokerStatus -b %s", broker).shows("brokerVersionDesc : V5_5_1");
        that(number(status, "commitLogMaxOffset") > last.getCommitLogOffset(), "the log ends before a message");
        that(number(status, "putMessageTimesTotal") >= 3, "the sends are not counted");
        that(number(status, "bootTimestamp") <= last.getStoreTimestamp(), "it started after a send");
        differsOnApache("its disk ratio can be -1");
        double used = number(status, "commitLogDiskRatio");
        that(used >= 0 && used <= 1, "the disk ratio is " + used);
    }

    @Case
    void settings() throws Exception {
        mqadmin("getBrokerConfig -c %s", CLUSTER)
            .shows("brokerName = broker-a")
            .shows("namesrvAddr = %s", servers.namesrvAddr)
            .shows("transactionCheckMax = %d", Settings.TRANSACTION_CHECK_MAX)
            .shows("messageDelayLevel = 1s 2s 3s 5s 8s 12s 20s");
        mqadmin("getNamesrvConfig").shows("listenPort = %s", servers.namesrvAddr.split(":")[1]);
    }

    @Case
    void pathsCannotBeChanged() throws Exception {
        mqadminRefused(Codes.NO_PERMISSION, "updateNamesrvConfig -k kvConfigPath -v elsewhere");
        differsOnApache("it lets the store's path be changed");
        mqadminRefused(Codes.NO_PERMISSION, "updateBrokerConfig -b %s -k storePathRootDir -v elsewhere", broker)
            .mentions("fileReservedTime");
        mqadmin("getBrokerConfig -b %s", broker).lacks("elsewhere");
    }

    @Case
    void keysAndValues() throws Exception {
        mqadmin("updateKvConfig -s %s -k colour -v red", topic);
        equal("value", "red", servers.api().getKVConfigValue(topic, "colour", Servers.TIMEOUT_MILLIS));
        mqadmin("deleteKvConfig -s %s -k colour", topic);
        refused(Codes.QUERY_NOT_FOUND, () -> servers.api().getKVConfigValue(topic, "colour", Servers.TIMEOUT_MILLIS));
    }

    @Case
    void cleaningKeepsWhatHasNotExpired() throws Exception {
        List<String> sent = createBacklog(3);
        for (String command : List.of("deleteExpiredCommitLog", "cleanExpiredCQ", "cleanUnusedTopic")) {
            mqadmin("%s -b %s", command, broker).shows("success");
        }
        equal("stored bodies", sent, bodies(servers.read(topic)));
    }

    @Case
    void exports() throws Exception {
        createBacklog(1);
        member().start().await(1);
        String metadata = export("exportMetadata", "metadata.json");
        that(metadata.contains("\"topicName\":\"" + topic + "\""), "the topic is not in " + metadata);
        that(metadata.contains("\"groupName\":\"" + group + "\""), "the group is not in " + metadata);
        that(!metadata.contains("TBW102"), "a built-in topic is in " + metadata);
        if (IS_VERSION_4) {
            differsOnApache("it lacks a setting that this tool needs");
        }
        String configs = export("exportConfigs", "configs.json");
        that(configs.contains("\"maxMessageSize\":\"" + Settings.MAX_BODY_BYTES + "\""), "no size limit in " + configs);
        String metrics = export("exportMetrics", "metrics.json");
        that(metrics.contains("\"JAVA%" + VERSION + "\""), "the consumer's version is not in " + metrics);
    }

    private String export(String command, String file) throws Exception {
        mqadmin("%s -c %s -f %s", command, CLUSTER, topic);
        return Files.readString(Path.of(topic, file));
    }

    private static double number(Output status, String key) {
        return Double.parseDouble(status.after(key + " :"));
    }
}
