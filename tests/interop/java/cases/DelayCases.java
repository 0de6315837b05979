package interop;

import static interop.Check.equal;
import static interop.Check.notBefore;
import static interop.Messages.bodies;
import static interop.Messages.message;
import static interop.Messages.with;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Delay levels. */
final class DelayCases extends Cases {
    @Case
    void byLevel() throws Exception {
        createTopic(1);
        Member member = member().start().awaitQueues(1);
        Map<String, Long> due = new HashMap<>();
        for (int level : List.of(1, 2, 4, 6)) {
            due.put("level-" + level, now() + Settings.delayMillis(level));
            send(delayed("level-" + level, level));
        }

        member.awaitBodies(List.copyOf(due.keySet()));
        for (Delivery delivery : member.deliveries()) {
            notBefore(delivery.body(), due.get(delivery.body()), delivery.atMillis());
        }
    }

    @Case
    void shorterOvertakesLonger() throws Exception {
        createTopic(1);
        send(delayed("long", Settings.HIGHEST_DELAY_LEVEL));
        send(delayed("short", 1));
        awaitStored("short", "long");
    }

    @Case
    void cappedAtHighestLevel() throws Exception {
        createTopic(1);
        Member member = member().start();
        long due = now() + Settings.delayMillis(Settings.HIGHEST_DELAY_LEVEL);
        send(delayed("capped", 1000));
        notBefore("the message", due, member.await(1).get(0).atMillis());
    }

    @Case
    void keepsQueueAndFields() throws Exception {
        createTopic(4);
        Message message = with(delayed("compressible ".repeat(1000), 1), "colour", "red");
        message.setTags("tag");
        message.setKeys("key");
        SendResult sent = send(message, Servers.queue(topic, 3));

        MessageExt delivered = member().tags("tag").start().await(1).get(0).message();
        equal("queue in the reply", 3, sent.getMessageQueue().getQueueId());
        equal("queue", 3, delivered.getQueueId());
        equal("offset", 0, delivered.getQueueOffset());
        equal("body", "compressible ".repeat(1000).getBytes(UTF_8), delivered.getBody());
        equal("key", "key", delivered.getKeys());
        equal("property", "red", delivered.getUserProperty("colour"));
        equal("unique id", sent.getMsgId(), delivered.getMsgId());
    }

    @Case
    void retriedAndDeadLettered() throws Exception {
        createTopic(1);
        send(delayed("poison", 1));
        member().failingWithRetries(1).start().awaitBodies("poison", "poison");
        equal("dead letters", List.of("poison"), bodies(servers.await(deadLetterTopic(), 1)));
        awaitStored("poison");
    }

    private Message delayed(String body, int level) {
        Message message = message(topic, body);
        message.setDelayTimeLevel(level);
        return message;
    }
}
