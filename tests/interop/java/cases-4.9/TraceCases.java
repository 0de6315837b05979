package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Check.that;
import static interop.Messages.body;
import static interop.Messages.keyed;

import java.util.Arrays;
import java.util.Set;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;

/** Message traces, which clients write to a built-in topic and tools find by key. */
final class TraceCases extends Cases {
    private static final String TRACE_TOPIC = "RMQ_SYS_TRACE_TOPIC";

    @Case
    void ofSendAndConsumption() throws Exception {
        createTopic(1);
        var consumer = servers.connect(new DefaultMQPushConsumer(group, true, TRACE_TOPIC), newName());
        Member member = new Member(consumer, topic).start();
        atEnd(member::stop);
        var producer = start(new DefaultMQProducer(topic + "_producer", true, TRACE_TOPIC));
        SendResult sent = producer.send(keyed(topic, topic + "_key", "traced"));
        member.awaitBodies("traced");

        equal("region", "DefaultRegion", sent.getRegionId());
        eventually(() -> equal("events by id", Set.of("Pub", "SubBefore", "SubAfter"), events(sent.getMsgId(), sent)));
        that(events(topic + "_key", sent).contains("Pub"), "the send is not found by the message's key");
    }

    /** Events end with byte 2, and their fields, of which the first is the kind, with byte 1. */
    private Set<String> events(String key, SendResult about) throws Exception {
        return servers.findByKey(TRACE_TOPIC, key, 32).stream()
            .flatMap(trace -> Arrays.stream(body(trace).split("\u0002")))
            .filter(event -> event.contains(about.getMsgId()))
            .map(event -> event.split("\u0001")[0])
            .collect(Collectors.toSet());
    }
}
