package interop;

import static interop.Check.equal;
import static interop.Check.refused;
import static interop.Check.that;
import static interop.Messages.body;
import static interop.Messages.keyed;
import static interop.Messages.message;

import java.io.IOException;
import java.net.ConnectException;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.util.List;
import java.util.Properties;
import java.util.stream.Stream;
import org.apache.rocketmq.client.MQAdmin;
import org.apache.rocketmq.client.common.ClientErrorCode;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageId;

/** Which address a broker listens on and advertises, seen from another machine. */
final class AddressCases extends Cases {
    private static final String SMALL_LOG = "mappedFileSizeCommitLog=8388608";

    AddressCases() {
        super(null);
    }

    @Case
    void hostName() throws Exception {
        // The file "hosts" names this machine.
        var machine = new Machine(1);
        startBroker(machine, "brokerIP1=broker.example");
        expectBrokerAt("broker.example:10911", connect(machine.address()));
    }

    @Case
    void behindPortMapping() throws Exception {
        var machine = new Machine(2);
        startBroker(machine, "brokerIP1=" + machine.gateway, "brokerAdvertisedPort=30911");
        PortMapping.open(machine.gateway, 9876, machine.address(), 9876);
        PortMapping.open(machine.gateway, 30911, machine.address(), 10911);
        expectBrokerAt(machine.gateway + ":30911", connect(machine.gateway));
    }

    @Case
    void towardsNameServer() throws Exception {
        var machine = new Machine(3);
        machine.addDeadEnd();
        machine.startAtGateway("mqnamesrv", "--bind", machine.gateway);
        startBroker(machine, "-n", machine.gateway + ":9876");
        expectBrokerAt(machine.address() + ":10911", connect(machine.gateway));
    }

    @Case
    void boundToAllWithOwnNameServer() throws Exception {
        var machine = new Machine(4);
        machine.addDeadEnd();
        startBroker(machine, "--bind", "0.0.0.0");
        expectBrokerAt(machine.address() + ":10911", connect(machine.address()));
    }

    @Case
    void loopbackOnlyByDefault() throws Exception {
        var machine = new Machine(5);
        machine.start("mqnamesrv", "listenPort=9877");
        startBroker(machine).awaitLog("this machine only");
        for (int port : List.of(9876, 9877, 10909, 10911, 10913)) {
            that(!isOpen(machine.address(), port), "the port " + port + " is open to the network");
        }
    }

    @Case
    void offsetIdAfterChange() throws Exception {
        var machine = new Machine(6);
        Program before = startBroker(machine, "brokerIP1=" + machine.address());
        String oldId = connect(machine.address()).send(keyed(topic, "key", "kept")).getOffsetMsgId();
        before.stop();
        machine.changeAddress();
        startBroker(machine, "brokerIP1=" + machine.address());

        DefaultMQProducer client = connect(machine.address());
        MQAdmin admin = client;
        var found = (MessageClientExt) admin.queryMessage(topic, "key", 1, 0, now()).getMessageList().get(0);
        MessageId id = MessageDecoder.decodeMessageId(found.getOffsetMsgId());
        equal("address in the id", new InetSocketAddress(machine.address(), 10911), id.getAddress());
        equal("position in the id", MessageDecoder.decodeMessageId(oldId).getOffset(), id.getOffset());
        equal("body by id", "kept", body(viewByOffsetId(client, found.getOffsetMsgId())));
    }

    @Case
    void settingsOnlyOverLoopback() throws Exception {
        var machine = new Machine(7);
        Program broker = startBroker(machine, "brokerIP1=" + machine.address());
        MQClientAPIImpl api = Servers.instanceOf(connect(machine.address())).getMQClientAPIImpl();
        String address = machine.address() + ":10911";
        var change = new Properties();
        change.put("fileReservedTime", "1");

        refused(Codes.NO_PERMISSION, () -> api.updateBrokerConfig(address, change, Servers.TIMEOUT_MILLIS));
        broker.awaitLog("refused a change of settings from " + machine.gateway);
        equal("retention", "72", api.getBrokerConfig(address, Servers.TIMEOUT_MILLIS).get("fileReservedTime"));
    }

    @Case
    void missingRoutesAreExplained() throws Exception {
        var machine = new Machine(8);
        Program nameServer = machine.start("mqnamesrv", "--bind", machine.address());
        String asked = machine.gateway + " asked for the topic " + topic + ", which ";
        DefaultMQProducer client = connect(machine.address());
        expectNoRoute(client);
        nameServer.awaitLog(asked + "has no route: no broker is registered");

        startBroker(machine, "-n", machine.address() + ":9876", "autoCreateTopicEnable=false");
        expectNoRoute(client);
        nameServer.awaitLog(asked + "has no route: automatic creation is off");

        Servers.instanceOf(client).getMQClientAPIImpl().createTopic(
            machine.address() + ":10911", "TBW102", new TopicConfig(topic, 1, 1, Servers.READ), Servers.TIMEOUT_MILLIS);
        expectNoRoute(client);
        nameServer.awaitLog(asked + "takes no sends: no queue has write permission");
    }

    private static Program startBroker(Machine machine, String... arguments) throws Exception {
        return machine.start("mqbroker",
            Stream.concat(Stream.of(arguments), Stream.of("brokerName=broker-a", SMALL_LOG)).toArray(String[]::new));
    }

    private DefaultMQProducer connect(String nameServerHost) throws Exception {
        var client = new DefaultMQProducer(group);
        client.setNamesrvAddr(nameServerHost + ":9876");
        client.setInstanceName(newName());
        client.setSendMsgTimeout(Servers.TIMEOUT_MILLIS);
        client.setMqClientApiTimeout(Servers.TIMEOUT_MILLIS);
        client.start();
        atEnd(client::shutdown);
        return client;
    }

    /** Checks the route, and that both it and the address inside an offset id lead to the broker. */
    private void expectBrokerAt(String address, DefaultMQProducer client) throws Exception {
        var cluster = Servers.instanceOf(client).getMQClientAPIImpl().getBrokerClusterInfo(Servers.TIMEOUT_MILLIS);
        equal("advertised address", address, cluster.getBrokerAddrTable().get("broker-a").selectBrokerAddr());
        SendResult sent = client.send(message(topic, "reached"));
        equal("body by id", "reached", body(viewByOffsetId(client, sent.getOffsetMsgId())));
    }

    private MessageExt viewByOffsetId(DefaultMQProducer client, String id) throws Exception {
        return Servers.instanceOf(client).getMQAdminImpl().viewMessage(topic, id);
    }

    private void expectNoRoute(DefaultMQProducer client) throws Exception {
        refused(ClientErrorCode.NOT_FOUND_TOPIC_EXCEPTION, () -> client.send(message(topic, "lost")));
    }

    private static boolean isOpen(String host, int port) throws IOException {
        try {
            new Socket(host, port).close();
            return true;
        } catch (ConnectException refusal) {
            return false;
        }
    }
}
