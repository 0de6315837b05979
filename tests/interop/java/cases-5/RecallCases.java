package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Check.refused;
import static interop.Check.that;
import static interop.Messages.message;

import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;

/** Recalling a timer before it fires. */
final class RecallCases extends Cases {
    @Case
    void preventsDelivery() throws Exception {
        createTopic(1);
        long due = now() + 15_000;
        SendResult recalled = send(timed("recalled", due));
        send(timed("kept", due));
        send(timed("marker", due + 3000));

        equal("recalled id", recalled.getMsgId(), servers.producer.recallMessage(topic, recalled.getRecallHandle()));
        awaitStored("kept", "marker");
    }

    @Case
    void refusedAfterDelivery() throws Exception {
        createTopic(1);
        long due = now() + 5000;
        SendResult sent = send(timed("delivered", due));
        awaitStored("delivered");
        eventually(() -> that(now() > due, "the clock stands still"));
        refused(Codes.ILLEGAL_OPERATION, () -> servers.producer.recallMessage(topic, sent.getRecallHandle()));
    }

    @Case
    void refusedForOtherTopic() throws Exception {
        createTopic(1);
        String other = newName();
        servers.createTopic(other, 1);
        SendResult sent = send(timed("kept", now() + 10_000));
        refused(Codes.ILLEGAL_OPERATION, () -> servers.producer.recallMessage(other, sent.getRecallHandle()));
        awaitStored("kept");
    }

    @Case
    void notOfferedForPlainMessage() throws Exception {
        createTopic(1);
        equal("handle", null, send(message(topic, "plain")).getRecallHandle());
    }

    private Message timed(String body, long due) {
        Message message = message(topic, body);
        message.setDeliverTimeMs(due);
        return message;
    }
}
