package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Check.pause;
import static interop.Check.that;
import static interop.Messages.bodies;
import static interop.Messages.message;
import static interop.Messages.with;

import java.util.List;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;

/** A transaction decided twice, as when a slow producer races the answer to a check-back. */
final class DecisionCases extends Cases {
    private static final LocalTransactionState COMMIT = LocalTransactionState.COMMIT_MESSAGE;
    private static final LocalTransactionState ROLLBACK = LocalTransactionState.ROLLBACK_MESSAGE;

    @Case
    void commitRepeated() throws Exception {
        differsOnApache("it delivers the message once per commit");
        equal("stored bodies", List.of("disputed", "marker"), storedAfter(COMMIT, COMMIT));
    }

    @Case
    void commitAfterRollback() throws Exception {
        differsOnApache("it applies a commit without looking for an earlier decision");
        equal("stored bodies", List.of("marker"), storedAfter(ROLLBACK, COMMIT));
    }

    @Case
    void rollbackAfterCommit() throws Exception {
        equal("stored bodies", List.of("disputed", "marker"), storedAfter(COMMIT, ROLLBACK));
    }

    @SuppressWarnings("deprecation")
    private List<String> storedAfter(LocalTransactionState first, LocalTransactionState second) throws Exception {
        createTopic(1);
        var transactions = new Transactions(this);
        Message disputed = message(topic, "disputed");
        SendResult half = transactions.producer.send(asHalf(disputed, transactions));

        // Decisions are not acknowledged, so only time keeps them apart.
        for (LocalTransactionState decision : List.of(first, second)) {
            transactions.producer.getDefaultMQProducerImpl().endTransaction(disputed, half, decision, null);
            pause(2);
        }
        transactions.send(message(topic, "marker"), COMMIT);
        eventually(() -> that(bodies(servers.read(topic)).contains("marker"), "the marker was not committed"));
        return bodies(servers.read(topic));
    }

    /** Unlike the result of a transactional send, that of a plain one has the offset id that a decision needs. */
    private static Message asHalf(Message message, Transactions sender) {
        return with(with(message, "TRAN_MSG", true), "PGROUP", sender.producer.getProducerGroup());
    }
}
