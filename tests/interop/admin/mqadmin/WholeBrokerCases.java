package interop;

import static interop.Check.equal;

import java.util.List;
import java.util.Map;

/** Changes that would disturb other cases. They wait for the restart, when those have ended, and then take turns. */
final class WholeBrokerCases extends MqadminCases {
    private static final int SET_DRAINING = 9002;
    private static final Object TURN = new Object();

    @Case
    void retentionOutlastsRestart() throws Exception {
        Restart.rightAfter(() -> {
            mqadmin("updateBrokerConfig -c %s -k fileReservedTime -v 500", CLUSTER);
            return mqadmin("getBrokerConfig -b %s", broker).shows("fileReservedTime = 500");
        });
        mqadmin("getBrokerConfig -b %s", broker).shows("fileReservedTime = 500");
    }

    @Case
    void writePermission() throws Exception {
        createTopic(1);
        Restart.now();
        synchronized (TURN) {
            mqadmin("wipeWritePerm -b broker-a").mentions("OK");
            assertRoutedWith(Servers.READ);
            mqadmin("addWritePerm -b broker-a").mentions("OK");
            assertRoutedWith(Servers.READ | Servers.WRITE);
        }
    }

    @Case
    void drain() throws Exception {
        createTopic(1);
        String readOnly = newName();
        servers.putTopic(readOnly, 1, 1, Servers.READ);
        Restart.now();
        differsOnApache("it cannot drain");
        synchronized (TURN) {
            request(SET_DRAINING, Map.of("draining", "true"));
            assertRoutedWith(Servers.READ);
            mqadmin("brokerStatus -b %s", broker).shows("draining : true");
            request(SET_DRAINING, Map.of("draining", "false"));
            assertRoutedWith(Servers.READ | Servers.WRITE);
            equal("route of a read-only topic", List.of("broker-a read=1 write=1 perm=4"), servers.route(readOnly));
        }
    }

    private void assertRoutedWith(int permission) throws Exception {
        equal("route", List.of("broker-a read=1 write=1 perm=" + permission), servers.route(topic));
    }
}
