package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Check.within;
import static interop.Messages.message;
import static interop.Messages.numbered;

import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.producer.DefaultMQProducer;

/** A cluster of two masters and two name servers. */
final class TwoMastersCases extends Cases {
    private static final List<String> ON_BOTH =
        List.of("broker-a read=4 write=4 perm=6", "broker-b read=4 write=4 perm=6");

    TwoMastersCases() {
        super(Servers.twoMasters());
    }

    @Case
    void eachNameServerKnowsBoth() throws Exception {
        createTopic(4);
        for (String namesrv : servers.namesrvAddr.split(";")) {
            var producer = servers.configure(new DefaultMQProducer(newName()), newName());
            producer.setNamesrvAddr(namesrv);
            producer.start();
            atEnd(producer::shutdown);
            eventually(() -> equal("queues at " + namesrv, 8, producer.fetchPublishMessageQueues(topic).size()));
        }
    }

    @Case
    void groupReadsBoth() throws Exception {
        createTopic(4);
        Member first = member().start();
        Member second = member().start();
        Member.awaitSplit(first, second, 8);

        List<String> sent = sendAll(numbered("m", 16));
        eventually(() -> equal("delivered bodies", sent, Member.receivedBy(first, second)));
        Map<String, Long> perBroker = servers.read(topic).stream()
            .collect(Collectors.groupingBy(stored -> stored.getStoreHost().toString(), Collectors.counting()));
        equal("messages per broker",
            Map.of("/" + servers.brokerAddrs.get(0), 8L, "/" + servers.brokerAddrs.get(1), 8L), perBroker);
    }

    @Case
    void retriesOnBoth() throws Exception {
        createTopic(1);
        sendAll(List.of("on-a", "on-b"));
        member().failingOnce().start().awaitBodies("on-a", "on-a", "on-b", "on-b");
    }

    @Case
    void autoCreatedOnBoth() throws Exception {
        var producer = new DefaultMQProducer(newName());
        producer.setCreateTopicKey("TBW102");
        start(producer).send(message(topic, "only one"));
        awaitStored("only one");

        differsOnApache("the topic exists only on the broker that took the message");
        within(40, () -> equal("route", ON_BOTH, servers.route(topic)));
    }
}
