package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Check.notBefore;
import static interop.Check.pause;
import static interop.Check.within;
import static interop.Messages.bodies;
import static interop.Messages.body;
import static interop.Messages.message;
import static interop.Messages.tagged;
import static interop.Messages.with;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Half messages, decisions and check-backs. */
final class TransactionCases extends Cases {
    private static final LocalTransactionState COMMIT = LocalTransactionState.COMMIT_MESSAGE;
    private static final LocalTransactionState ROLLBACK = LocalTransactionState.ROLLBACK_MESSAGE;
    private static final LocalTransactionState UNKNOWN = LocalTransactionState.UNKNOW;

    private final Transactions transactions;

    TransactionCases() throws Exception {
        createTopic(1);
        transactions = new Transactions(this);
    }

    @Case
    void commit() throws Exception {
        byte[] body = "compressible ".repeat(1000).getBytes(UTF_8);
        SendResult sent = transactions.send(with(new Message(topic, "tag", "key", body), "colour", "red"), COMMIT);

        MessageExt delivered = member().tags("tag").start().await(1).get(0).message();
        equal("body", body, delivered.getBody());
        equal("key", "key", delivered.getKeys());
        equal("property", "red", delivered.getUserProperty("colour"));
        equal("unique id", sent.getMsgId(), delivered.getMsgId());
        equal("offset", 0, delivered.getQueueOffset());
    }

    @Case
    void rollback() throws Exception {
        transactions.send(message(topic, "rolled back"), ROLLBACK);
        transactions.send(message(topic, "committed"), COMMIT);
        awaitStored("committed");
        pause(3);
        awaitStored("committed");
    }

    @Case
    void checkBackCommits() throws Exception {
        long start = now();
        SendResult sent = transactions.send(with(tagged(topic, "tag", "open"), "colour", "red"), UNKNOWN);

        Delivery check = transactions.awaitChecks("open", 1).get(0);
        notBefore("the first check", start + Settings.TRANSACTION_TIMEOUT_MILLIS, check.atMillis());
        equal("topic", topic, check.topic());
        equal("tag", "tag", check.message().getTags());
        equal("property", "red", check.message().getUserProperty("colour"));
        equal("transaction id", sent.getMsgId(), check.message().getTransactionId());
        equal("stored while open", List.of(), bodies(servers.read(topic)));

        transactions.answer("open", COMMIT);
        equal("unique id", sent.getMsgId(), member().start().await(1).get(0).message().getMsgId());
    }

    @Case
    void checkBackRollsBack() throws Exception {
        transactions.answer("rolled back", ROLLBACK);
        transactions.send(message(topic, "rolled back"), UNKNOWN);
        transactions.awaitChecks("rolled back", 1);

        transactions.answer("committed", COMMIT);
        transactions.send(message(topic, "committed"), UNKNOWN);
        awaitStored("committed");
    }

    @Case
    void checkBackAsksAnotherProducer() throws Exception {
        var colleague = new Transactions(this);
        colleague.answer("orphan", COMMIT);
        transactions.send(message(topic, "orphan"), UNKNOWN);
        transactions.producer.shutdown();
        awaitStored("orphan");
    }

    @Case
    void checkBackRespectsImmunity() throws Exception {
        transactions.answer("immune", COMMIT);
        long start = now();
        transactions.send(with(message(topic, "immune"), "CHECK_IMMUNITY_TIME_IN_SECONDS", 10), UNKNOWN);
        notBefore("the first check", start + 10_000, transactions.awaitChecks("immune", 1).get(0).atMillis());
        awaitStored("immune");
    }

    @Case
    void givenUpAfterLastCheck() throws Exception {
        SendResult sent = transactions.send(message(topic, "undecided"), UNKNOWN);
        transactions.awaitChecks("undecided", Settings.TRANSACTION_CHECK_MAX);

        eventually(() -> equal("given up", List.of("undecided in " + topic),
            servers.read("TRANS_CHECK_MAX_TIME_TOPIC").stream()
                .filter(message -> message.getMsgId().equals(sent.getMsgId()))
                .map(message -> body(message) + " in " + message.getProperty("REAL_TOPIC"))
                .toList()));
        equal("checks", Settings.TRANSACTION_CHECK_MAX, transactions.checksOf("undecided").size());
        equal("stored", List.of(), bodies(servers.read(topic)));
    }

    @Case
    void withTimerIsHonouredOrRefused() throws Exception {
        long due = now() + 10_000;
        try {
            transactions.send(with(message(topic, "timed"), "TIMER_DELIVER_MS", due), COMMIT);
        } catch (MQClientException refusal) {
            equal("offset after the refusal", 0, send(message(topic, "plain")).getQueueOffset());
            return;
        }
        differsOnApache("it ignores the timer of a transaction");
        awaitStored("timed");
        notBefore("the message", due, now());
    }

    @Case
    void retriedAndDeadLettered() throws Exception {
        transactions.send(message(topic, "poison"), COMMIT);
        member().failingWithRetries(1).start().awaitBodies("poison", "poison");
        equal("dead letters", List.of("poison"), bodies(servers.await(deadLetterTopic(), 1)));
        awaitStored("poison");
    }

    /** An orderly consumer gives up with a plain send, whose properties can still say "transactional". */
    @Case
    void deadLetteredByOrderlyConsumer() throws Exception {
        transactions.send(message(topic, "poison"), COMMIT);
        member().failingWithRetries(1).startOrderly().awaitBodies("poison", "poison");
        if (CLIENT.startsWith("java-4_3")) {
            differsOnApache("it takes the dead letter of a 4.3.0 client for a new half message");
        }
        within(30, () -> equal("dead letters", List.of("poison"), bodies(servers.read(deadLetterTopic()))));
    }
}
