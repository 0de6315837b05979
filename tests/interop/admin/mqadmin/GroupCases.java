package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Check.refused;
import static interop.Messages.keyed;
import static interop.Messages.numbered;

import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.rocketmq.client.producer.DefaultMQProducer;

/** The commands for consumer groups and connected clients. */
final class GroupCases extends MqadminCases {
    private static final int REDRIVE_DEAD_LETTERS = 9001;

    @Case
    void createdAndChanged() throws Exception {
        mqadmin("updateSubGroup -c %s -g %s -r 3 -q 2 -w 7", CLUSTER, group);
        mqadmin("getConsumerConfig -g %s", group)
            .shows("retryMaxTimes = 3")
            .shows("retryQueueNums = 2")
            .shows("whichBrokerWhenConsumeSlowly = 7");

        createTopic(1);
        mqadmin("updateSubGroup -b %s -g %s -s false", broker, group);
        refused(Codes.NO_PERMISSION, () -> servers.storeOffset(group, queue, 0));
    }

    @Case
    void progressWhileOffline() throws Exception {
        createBacklog(5);
        servers.storeOffset(group, queue, 2);
        differsOnApache("it has no retry topic before a consumer joins, and the tool needs one");
        mqadmin("consumerProgress -g %s", group)
            .shows("%s broker-a 0 5 2 3 ... %tF %<tT", topic, storeTime(1))
            .shows("Diff Total: 3");
        mqadmin("consumerProgress").shows("%s 0 OFFLINE 0 3", group);
        mqadmin("brokerConsumeStats -b %s", broker).shows("%s %s broker-a 0 5 2 3", topic, group);
        mqadminRefused(Codes.CONSUMER_NOT_ONLINE, "consumerConnection -g %s", group);
    }

    @Case
    void progressWhileOnline() throws Exception {
        createBacklog(5);
        Member member = member().start();
        awaitOffset(5);
        mqadmin("consumerProgress -g %s -s true", group)
            .shows("%s broker-a 0 5 5 %s 0", topic, member.consumer.getClientIP());
        mqadmin("consumerProgress").shows("%s 1 %s PUSH CLUSTERING * 0", group, VERSION);
    }

    @Case
    void consumers() throws Exception {
        createTopic(1);
        String clientId = member().tags("red || blue").start().awaitQueues(1).instance().getClientId();
        mqadmin("consumerConnection -g %s", group)
            .shows("%s * JAVA %s", clientId, VERSION)
            .shows("%s red || blue", topic)
            .shows("ConsumeType: CONSUME_PASSIVELY")
            .shows("MessageModel: CLUSTERING")
            .shows("ConsumeFromWhere: CONSUME_FROM_FIRST_OFFSET");
        mqadmin("consumerStatus -g %s", group).shows("1 %s %s", clientId, VERSION).shows("Rebalance OK");
        mqadmin("consumerStatus -g %s -i %s -s", group, clientId)
            .shows("consumerGroup : %s", group)
            .mentions("#Consumer jstack#");
    }

    @Case
    void producers() throws Exception {
        createTopic(1);
        DefaultMQProducer producer = start(new DefaultMQProducer(group));
        String clientId = Servers.instanceOf(producer).getClientId();
        eventually(() -> {
            announce(producer);
            mqadmin("producerConnection -g %s -t %s", group, topic).shows("0001 %s * JAVA %s", clientId, VERSION);
        });
        mqadmin("producer -b %s", broker).mentions("(" + group + ") instance : clientId=" + clientId);
    }

    @Case
    void deletedWithOffsetsAndDeadLetters() throws Exception {
        createBacklog(2);
        Member member = member().failingWithRetries(0).start();
        servers.await(deadLetterTopic(), 2);
        awaitOffset(2);
        mqadmin("resetOffsetByTime -g %s -t %s -s now", group, topic);
        member.stop();

        mqadmin("deleteSubGroup -c %s -g %s", CLUSTER, group);
        mqadmin("topicList").lacks("%s", retryTopic()).lacks("%s", deadLetterTopic());
        differsOnApache("a deleted group still holds back a new one of its name");
        mqadmin("brokerConsumeStats -b %s", broker).lacks(group);
        // Neither the offset nor the reset may hold back a new group of that name.
        member().start().awaitBodies(numbered("m", 2));
    }

    @Case
    void deadLettersRedriven() throws Exception {
        createTopic(1);
        var isMended = new AtomicBoolean();
        Member member = member().failingWithRetries(0).handling(delivery -> isMended.get()).start();
        Member bystander = member(newName()).start();
        send(keyed(topic, "first", "one"));
        send(keyed(topic, "second", "two"));
        servers.await(deadLetterTopic(), 2);
        isMended.set(true);

        differsOnApache("it cannot redrive");
        equal("redriven by key", "1", redrive(Map.of("consumerGroup", group, "key", "second")));
        Delivery again = member.await(3).get(2);
        equal("delivery", List.of("two", topic, 0), List.of(again.body(), again.topic(), again.reconsumeTimes()));
        equal("redriven of the rest", "1", redrive(Map.of("consumerGroup", group)));
        member.awaitBodies("one", "two", "two", "one");
        bystander.awaitBodies("one", "two");
    }

    private String redrive(Map<String, String> fields) throws Exception {
        return request(REDRIVE_DEAD_LETTERS, fields).get("redriven");
    }
}
