package interop;

import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Random;
import java.util.TreeMap;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** Random SQL92 expressions and the properties to try them on. The same seed gives the same sequence. */
final class SqlGenerator {
    private static final String[] INTEGERS = {"0", "1", "5", "10", "-3", "2147483647"};
    private static final String[] ODD_NUMBERS = {
        "2147483648", "-2147483649", "9223372036854775807", "9223372036854775808", "5.0", "5.5", "-0.0", ".5",
        "1e1", "007", "+5", " 5", "5L", "5d", "NaN", "Infinity",
    };
    private static final String[] TEXTS = {"abc", "ABC", "ab", "bc", "it's", "订单", "a b", "5", "true"};
    private static final String[] TRUTHS = {"true", "false", "TRUE", "yes"};
    /** Without 0.0, which Apache refuses only because it mistakes it for an underflow. */
    private static final String[] NUMBER_LITERALS = {
        "0", "1", "5", "10", "-3", "+5", "5L", "2147483647", "2147483648", "-2147483648", "9223372036854775807",
        "0.1", "5.0", "5.5", "5.", ".5", "-0.5", "1e1", "1.5E-1",
    };
    private static final String[] ORDERINGS = {"<", "<=", ">", ">="};

    private final Random random;

    SqlGenerator(long seed) {
        random = new Random(seed);
    }

    /** Each property mostly holds what its name says, but can hold anything or be missing. */
    Map<String, String> properties() {
        Map<String, String> properties = new TreeMap<>();
        maybePut(properties, "count", INTEGERS);
        maybePut(properties, "amount", ODD_NUMBERS);
        maybePut(properties, "name", TEXTS);
        maybePut(properties, "flag", TRUTHS);
        maybePut(properties, "TAGS", TEXTS);
        return properties;
    }

    private void maybePut(Map<String, String> properties, String name, String[] usual) {
        if (!oneIn(5)) {
            properties.put(name, pick(oneIn(6) ? pick(List.of(INTEGERS, ODD_NUMBERS, TEXTS, TRUTHS)) : usual));
        }
    }

    /** Follows the grammar, but not always the rules on types. */
    String expression() {
        return condition(random.nextInt(4));
    }

    private String condition(int depth) {
        if (depth == 0) {
            return predicate();
        }
        return switch (random.nextInt(8)) {
            case 0, 1 -> condition(depth - 1) + keyword(" AND ") + condition(depth - 1);
            case 2, 3, 4 -> condition(depth - 1) + keyword(" OR ") + condition(depth - 1);
            case 5 -> "(" + condition(depth - 1) + ")";
            case 6 -> keyword("NOT ") + "(" + condition(depth - 1) + ")";
            default -> "(" + condition(depth - 1) + ")" + pick(" = TRUE", " <> TRUE", " = FALSE", " IS NULL");
        };
    }

    private String predicate() {
        String not = oneIn(3) ? keyword(" NOT") : "";
        return switch (random.nextInt(14)) {
            case 0, 1 -> numeric() + " " + pick(ORDERINGS) + " " + number();
            case 2 -> number() + pick(ORDERINGS) + numeric();
            case 3 -> numeric() + pick(" = ", " <> ") + number();
            case 4 -> textual() + pick(" = ", " <> ", "=") + text();
            case 5 -> property() + pick(" = ", " <> ", " < ", " >= ") + property();
            case 6 -> numeric() + not + keyword(" BETWEEN ") + pick("0", "-3", "0.5", "count") + " AND " + number();
            case 7 -> textual() + not + keyword(" IN ") + "(" + textList() + ")";
            case 8 -> property() + keyword(" IS") + not + keyword(" NULL");
            case 9, 10 -> textual() + not + keyword(pick(" CONTAINS ", " STARTSWITH ", " ENDSWITH ")) + fragment();
            case 11 -> pick("flag", "NOT flag", "flag = TRUE", "flag <> false", "TRUE", "FALSE", "NOT NOT flag");
            // NOT binds tighter than a comparison.
            case 12 -> oneIn(2) ? "NOT " + property() + " = " + operand() : property() + " = " + operand();
            default -> operand() + pick(" = ", " <> ", " > ", " <= ") + operand();
        };
    }

    private String operand() {
        return switch (random.nextInt(6)) {
            case 0, 1 -> property();
            case 2 -> number();
            case 3 -> text();
            case 4 -> pick("TRUE", "FALSE", "NULL");
            default -> "-" + numeric();
        };
    }

    private String property() {
        return pick("count", "amount", "name", "flag", "TAGS", "missing", "Count");
    }

    private String numeric() {
        return oneIn(8) ? property() : pick("count", "count", "amount");
    }

    private String textual() {
        return oneIn(8) ? property() : pick("name", "TAGS");
    }

    private String number() {
        return pick(NUMBER_LITERALS);
    }

    private String text() {
        return "'" + pick(TEXTS).replace("'", "''") + "'";
    }

    private String fragment() {
        return oneIn(3) ? text() : pick("'a'", "'b'", "'c'", "'单'", "''''", "''");
    }

    private String textList() {
        return Stream.generate(this::text).limit(1 + random.nextInt(7)).collect(Collectors.joining(", "));
    }

    private String keyword(String word) {
        return oneIn(4) ? word.toLowerCase(Locale.ROOT) : word;
    }

    private boolean oneIn(int chances) {
        return random.nextInt(chances) == 0;
    }

    private String pick(String... choices) {
        return pick(List.of(choices));
    }

    private <T> T pick(List<T> choices) {
        return choices.get(random.nextInt(choices.size()));
    }
}
