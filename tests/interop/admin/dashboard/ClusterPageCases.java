package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Check.refused;
import static interop.Check.that;

import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.client.producer.DefaultMQProducer;

/** The cluster and producer pages, and the collector behind the charts. */
final class ClusterPageCases extends DashboardCases {
    @Case
    void brokers() throws Exception {
        var cluster = admin.examineBrokerClusterInfo();
        equal("clusters", Map.of(Settings.CLUSTER, Set.of("broker-a")), cluster.getClusterAddrTable());
        equal("addresses", Map.of(0L, broker), cluster.getBrokerAddrTable().get("broker-a").getBrokerAddrs());
        equal("name in the settings", "broker-a", admin.getBrokerConfig(broker).get("brokerName"));

        Map<String, String> figures = admin.fetchBrokerRuntimeStats(broker).getTable();
        differsOnApache("it lists no rates just after its start");
        for (String rates : List.of("putTps", "getTotalTps", "getTransferredTps")) {
            that(figures.get(rates).matches("[\\d.]+ [\\d.]+ [\\d.]+"), rates + " is " + figures.get(rates));
        }
        for (String day : List.of("YesterdayMorning", "TodayMorning", "TodayNow")) {
            that((figures.get("msgPutTotal" + day) + figures.get("msgGetTotal" + day)).matches("\\d+"), "no " + day);
        }
    }

    @Case
    void charts() throws Exception {
        refused(Codes.SYSTEM_ERROR, () -> admin.viewBrokerStatsData(broker, "TOPIC_PUT_NUMS", topic));
        consumed(3);
        differsOnApache("it samples its counts only now and then");
        equal("sent", 3, admin.viewBrokerStatsData(broker, "TOPIC_PUT_NUMS", topic).getStatsDay().getSum());
        var delivered = admin.viewBrokerStatsData(broker, "GROUP_GET_NUMS", topic + "@" + group);
        equal("delivered", 3, delivered.getStatsDay().getSum());
    }

    @Case
    void producers() throws Exception {
        createTopic(1);
        DefaultMQProducer producer = start(new DefaultMQProducer(group));
        eventually(() -> {
            announce(producer);
            var connection = admin.examineProducerConnectionInfo(group, topic).getConnectionSet().iterator().next();
            equal("client id", Servers.instanceOf(producer).getClientId(), connection.getClientId());
        });
    }
}
