package interop;

import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.stream.IntStream;
import org.apache.rocketmq.filter.FilterFactory;
import org.apache.rocketmq.filter.expression.EvaluationContext;
import org.apache.rocketmq.filter.expression.Expression;
import org.apache.rocketmq.filter.expression.MQFilterException;

/** Apache's own SQL92 evaluator, with the conclusions that Apache's broker draws from it. */
final class SqlOracle {
    private record Properties(Map<String, String> values) implements EvaluationContext {
        @Override
        public Object get(String name) {
            return values.get(name);
        }

        @Override
        public Map<String, Object> keyValues() {
            return Map.copyOf(values);
        }
    }

    private SqlOracle() {
    }

    /** Returns the positions of the messages that the expression selects, or nothing if it is refused. */
    static Optional<List<Integer>> select(String sql, List<Map<String, String>> messages) {
        try {
            Expression expression = FilterFactory.INSTANCE.get("SQL92").compile(sql);
            return Optional.of(
                IntStream.range(0, messages.size()).filter(i -> matches(expression, messages.get(i))).boxed().toList());
        } catch (MQFilterException refusal) {
            return Optional.empty();
        }
    }

    /** Only "true" selects a message: neither "unknown" nor a failed conversion does. */
    private static boolean matches(Expression expression, Map<String, String> properties) {
        try {
            return Boolean.TRUE.equals(expression.evaluate(new Properties(properties)));
        } catch (Exception failure) {
            return false;
        }
    }
}
