package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Check.that;
import static interop.Messages.bodies;
import static interop.Messages.body;
import static interop.Messages.keyed;
import static interop.Messages.message;
import static interop.Messages.numbered;

import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.body.CMResult;
import org.apache.rocketmq.tools.admin.api.MessageTrack;
import org.apache.rocketmq.tools.admin.api.TrackType;

/** The message, dead letter and trace pages. */
// The dashboard browses with the deprecated pull consumer.
@SuppressWarnings("deprecation")
final class MessagePageCases extends DashboardCases {
    private static final String TRACE_TOPIC = "RMQ_SYS_TRACE_TOPIC";

    @Case
    void browsesByTime() throws Exception {
        createTopic(1);
        List<String> sent = sendAll(numbered("m", 4));
        eventually(() -> equal("bodies", sent, bodies(browse(topic))));
    }

    @Case
    void findsAndTracks() throws Exception {
        Member member = consumed(1);
        SendResult sent = send(keyed(topic, "wanted", "found"));
        member.await(2);
        equal("by key", List.of("found"), bodies(admin.queryMessage(topic, "wanted", 64, 0, now()).getMessageList()));
        equal("by unique id", "found", body(servers.findByUniqueId(topic, sent.getMsgId())));
        MessageExt found = admin.viewMessage(sent.getOffsetMsgId());
        equal("by offset id", "found", body(found));
        eventually(() -> equal("tracks", List.of(TrackType.CONSUMED), admin.messageTrackDetail(found).stream()
            .filter(track -> track.getConsumerGroup().equals(group))
            .map(MessageTrack::getTrackType)
            .toList()));
    }

    @Case
    void resendsDeadLetter() throws Exception {
        createTopic(1);
        var isMended = new AtomicBoolean();
        Member member = member().failingWithRetries(0).handling(delivery -> isMended.get()).start();
        SendResult sent = send(message(topic, "dead"));
        servers.await(deadLetterTopic(), 1);
        isMended.set(true);

        MessageExt letter = browse(deadLetterTopic()).get(0);
        equal("exported body", "dead", body(servers.findByUniqueId(deadLetterTopic(), sent.getMsgId())));
        var result = admin.consumeMessageDirectly(group, member.instance().getClientId(),
            letter.getProperty("RETRY_TOPIC"), letter.getProperty("ORIGIN_MESSAGE_ID"));
        equal("result", CMResult.CR_SUCCESS, result.getConsumeResult());
        equal("topic at the listener", topic, member.await(2).get(1).topic());
    }

    @Case
    void traces() throws Exception {
        createTopic(1);
        SendResult sent = start(new DefaultMQProducer(newName(), true, TRACE_TOPIC)).send(message(topic, "traced"));
        eventually(() -> {
            var traces = admin.queryMessage(TRACE_TOPIC, sent.getMsgId(), 64, 0, now()).getMessageList();
            that(body(traces.get(0)).contains(sent.getOffsetMsgId()), "the trace is of another message");
        });
    }

    private List<MessageExt> browse(String anyTopic) throws Exception {
        var browser = servers.connect(new DefaultMQPullConsumer("TOOLS_CONSUMER"), newName());
        browser.start();
        atEnd(browser::shutdown);
        MessageQueue only = browser.fetchSubscribeMessageQueues(anyTopic).iterator().next();
        long first = browser.searchOffset(only, 0);
        long end = browser.searchOffset(only, now() + 1000);
        return browser.pull(only, "*", first, (int) (end - first)).getMsgFoundList();
    }
}
