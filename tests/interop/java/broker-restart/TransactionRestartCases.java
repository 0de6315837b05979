package interop;

import static interop.Check.equal;
import static interop.Check.that;
import static interop.Messages.bodies;
import static interop.Messages.message;

import java.util.List;
import org.apache.rocketmq.client.producer.LocalTransactionState;

/** Transactions across a restart. */
final class TransactionRestartCases extends Cases {
    private static final LocalTransactionState COMMIT = LocalTransactionState.COMMIT_MESSAGE;
    private static final LocalTransactionState ROLLBACK = LocalTransactionState.ROLLBACK_MESSAGE;
    private static final LocalTransactionState UNKNOWN = LocalTransactionState.UNKNOW;

    @Case
    void openOnesAreCheckedBack() throws Exception {
        createTopic(1);
        var transactions = new Transactions(this);
        Restart.rightAfter(() -> {
            transactions.send(message(topic, "to roll back"), UNKNOWN);
            return transactions.send(message(topic, "to commit"), UNKNOWN);
        });
        equal("stored while open", List.of(), bodies(servers.read(topic)));

        transactions.answer("to roll back", ROLLBACK);
        transactions.answer("to commit", COMMIT);
        transactions.awaitChecks("to roll back", 1);
        awaitStored("to commit");
    }

    @Case
    void decidedOnesAreFinal() throws Exception {
        createTopic(1);
        var transactions = new Transactions(this);
        Restart.rightAfter(() -> {
            transactions.send(message(topic, "rolled back"), ROLLBACK);
            transactions.send(message(topic, "committed"), COMMIT);
            return awaitStored("committed");
        });
        long restarted = now();

        // By the time a newer transaction has been checked, an older open one would have been too.
        transactions.answer("marker", COMMIT);
        transactions.send(message(topic, "marker"), UNKNOWN);
        awaitStored("committed", "marker");

        differsOnApache("it records decisions lazily, and asks again about those it lost");
        for (String body : List.of("rolled back", "committed")) {
            that(transactions.checksOf(body).stream().allMatch(check -> check.atMillis() < restarted),
                "\"" + body + "\" was checked again");
        }
    }
}
