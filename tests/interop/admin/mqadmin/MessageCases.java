package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Messages.keyed;
import static interop.Messages.message;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.MessageExt;

/** The commands that find, show and send messages. */
final class MessageCases extends MqadminCases {
    private static final String TRACE_TOPIC = "RMQ_SYS_TRACE_TOPIC";

    @Case
    void foundByKey() throws Exception {
        createBacklog(2);
        SendResult sent = send(keyed(topic, "wanted", "found"));
        eventually(() -> mqadmin("queryMsgByKey -t %s -k wanted", topic).shows("%s 0 2", sent.getMsgId()));
    }

    @Case
    void foundByIdAndOffset() throws Exception {
        createBacklog(2);
        SendResult sent = send(keyed(topic, "wanted", "found"));
        member().start();
        awaitOffset(3);
        for (String query : List.of(
            byOffsetId(sent),
            "queryMsgByUniqueKey -t %s -i %s".formatted(topic, sent.getMsgId()),
            "queryMsgByOffset -t %s -b broker-a -i 0 -o 2".formatted(topic))) {
            Output shown = mqadmin(query)
                .shows("Topic: %s", topic)
                .shows("Keys: [wanted]")
                .shows("Queue Offset: 2")
                .shows("Store Host: %s", broker)
                .mentions("consumerGroup=" + group + ", trackType=CONSUMED,");
            Path saved = Path.of(shown.after("Message Body Path:"));
            equal("saved body", "found", Files.readString(saved));
            Files.delete(saved);
        }
    }

    @Case
    void consumedDirectly() throws Exception {
        createTopic(1);
        SendResult sent = send(message(topic, "direct"));
        Member member = member().start();
        member.await(1);
        mqadmin("%s -g %s -d %s", byOffsetId(sent), group, member.instance().getClientId()).mentions("CR_SUCCESS");
        member.awaitBodies("direct", "direct");
    }

    @Case
    void printed() throws Exception {
        createBacklog(4);
        mqadmin("printMsg -t %s -b %d", topic, storeTime(2))
            .lacks("BODY: m-001")
            .shows("BODY: m-002")
            .shows("BODY: m-003");
        mqadmin("printMsgByQueue -t %s -a broker-a -i 0 -p true -d true", topic).shows("BODY: m-000");
        mqadmin("consumeMessage -t %s -b broker-a -i 0 -o 1 -c 1", topic).shows("BODY: m-001").lacks("BODY: m-002");
    }

    @Case
    void sent() throws Exception {
        createTopic(1);
        mqadmin("sendMessage -t %s -p hello -k key -c red", topic).shows("broker-a 0 SEND_OK");
        MessageExt stored = awaitStored("hello").get(0);
        equal("key and tag", List.of("key", "red"), List.of(stored.getKeys(), stored.getTags()));
    }

    @Case
    void traced() throws Exception {
        createTopic(1);
        var consumer = servers.connect(new DefaultMQPushConsumer(group, true, TRACE_TOPIC), newName());
        atEnd(new Member(consumer, topic).start()::stop);
        String producers = newName();
        SendResult sent = start(new DefaultMQProducer(producers, true, TRACE_TOPIC)).send(message(topic, "traced"));
        eventually(() -> mqadmin("queryMsgTraceById -i %s", sent.getMsgId())
            .shows("Pub %s ... success", producers)
            .shows("Sub %s ... success", group));
    }

    private String byOffsetId(SendResult sent) {
        return "queryMsgById -i " + sent.getOffsetMsgId() + (IS_VERSION_4 ? "" : " -t " + topic);
    }
}
