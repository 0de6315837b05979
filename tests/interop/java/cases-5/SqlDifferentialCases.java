package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Check.refused;
import static interop.Check.that;
import static interop.Messages.message;
import static interop.Messages.with;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.remoting.protocol.filter.FilterAPI;

/** What the broker selects or refuses, compared with Apache's evaluator. */
@SuppressWarnings("deprecation")
final class SqlDifferentialCases extends Cases {
    private static final long SEED = Long.parseLong(System.getenv().getOrDefault("INTEROP_SQL_SEED", "92"));
    private static final int MESSAGES = 32;
    private static final int EXPRESSIONS = 1000;

    private final SqlGenerator generator = new SqlGenerator(SEED);
    private final List<Map<String, String>> messages = Stream.generate(generator::properties).limit(MESSAGES).toList();

    @Case
    void generated() throws Exception {
        List<String> expressions = Stream.generate(generator::expression).limit(EXPRESSIONS).toList();
        long telling = expressions.stream()
            .flatMap(sql -> SqlOracle.select(sql, messages).stream())
            .filter(selected -> !selected.isEmpty() && selected.size() < MESSAGES)
            .count();
        that(telling > EXPRESSIONS / 2, "only " + telling + " expressions tell the messages apart");
        compare(expressions);
    }

    @Case
    void handPicked() throws Exception {
        compare(List.of(
            "count >", "> 1", "(count > 1", "count > 1 AND", "name = 'abc", "name = \"abc\"", "count == 1",
            "count != 1", "name IN ()", "name IN ('a',)", "count IN (1, 5)", "'a' IN ('a')", "name CONTAINS name",
            "count BETWEEN 1", "count BETWEEN 5 AND 1", "count BETWEEN 'a' AND 'b'", "name > 'a'", "name = NULL",
            "count IS 1", "5", "'abc'", "NOT 5", "NOT count > 1", "NOT name IN ('abc')", "NOT name IS NULL",
            "count > 99999999999999999999", "count > 1 /* comment */ AND flag", "flag -- comment\nOR count = 5",
            "count\t>\n1", "count = 1 OR count = 5 AND flag", "flag AND count = 1 OR count = 5",
            "count > 1 = flag", "count = 5 = TRUE", "- -5 = count", "$x IS NULL AND _y1 IS NULL"));
    }

    @Case
    void badExpressionInPullIsRefused() throws Exception {
        var consumer = consumerOfSamples();
        differsOnApache("it answers a pull whose own expression is bad with every message");
        refused(Codes.SUBSCRIPTION_PARSE_FAILED, () -> pullAll(consumer, "count >"));
    }

    private void compare(List<String> expressions) throws Exception {
        var consumer = consumerOfSamples();
        List<String> differences = new ArrayList<>();
        for (String sql : expressions) {
            Optional<List<Integer>> expected = SqlOracle.select(sql, messages);
            Optional<List<Integer>> actual = isAccepted(sql) ? Optional.of(pullAll(consumer, sql)) : Optional.empty();
            if (!expected.equals(actual)) {
                differences.add(describe(sql, expected, actual));
            }
        }
        differences.sort(Comparator.comparing(String::length));
        differences.forEach(System.err::println);
        that(differences.isEmpty(), differences.size() + " differences with seed " + SEED + ": " + differences);
    }

    private DefaultMQPullConsumer consumerOfSamples() throws Exception {
        createTopic(1);
        for (Map<String, String> properties : messages) {
            Message message = message(topic, "sample");
            properties.forEach((name, value) -> with(message, name, value));
            send(message);
        }
        servers.await(topic, MESSAGES);

        var consumer = pullConsumer();
        // The client refuses SQL92 pulls until a heartbeat has told it the broker's version.
        eventually(() -> pullAll(consumer, "TRUE"));
        return consumer;
    }

    /** Asks what a push consumer asks when it starts. */
    private boolean isAccepted(String sql) throws Exception {
        try {
            servers.api().checkClientInBroker(servers.brokerAddrs.get(0), group, "checker",
                FilterAPI.build(topic, sql, "SQL92"), Servers.TIMEOUT_MILLIS);
            return true;
        } catch (MQClientException refusal) {
            equal("response code for " + sql, Codes.SUBSCRIPTION_PARSE_FAILED, refusal.getResponseCode());
            return false;
        }
    }

    private List<Integer> pullAll(DefaultMQPullConsumer consumer, String sql) throws Exception {
        List<Integer> selected = new ArrayList<>();
        long offset = 0;
        while (offset < MESSAGES) {
            PullResult result = consumer.pull(queue, MessageSelector.bySql(sql), offset, MESSAGES);
            that(result.getNextBeginOffset() > offset, "no progress with " + sql + ": " + result);
            offset = result.getNextBeginOffset();
            if (result.getPullStatus() == PullStatus.FOUND) {
                result.getMsgFoundList().forEach(message -> selected.add((int) message.getQueueOffset()));
            }
        }
        return selected;
    }

    private String describe(String sql, Optional<List<Integer>> expected, Optional<List<Integer>> actual) {
        if (expected.isEmpty() || actual.isEmpty()) {
            return "`" + sql + "` should be " + (expected.isEmpty() ? "refused" : "accepted");
        }
        int first = IntStream.range(0, MESSAGES)
            .filter(i -> expected.get().contains(i) != actual.get().contains(i))
            .findFirst()
            .orElse(0);
        return "`" + sql + "` should " + (expected.get().contains(first) ? "select " : "reject ") + messages.get(first);
    }
}
