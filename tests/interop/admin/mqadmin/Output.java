package interop;

import static interop.Check.that;

import java.util.Arrays;
import java.util.List;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/** What a command printed, with each run of blanks reduced to one. */
record Output(String command, List<String> lines) {
    static Output of(String command, String text) {
        return new Output(command, text.lines().map(line -> line.strip().replaceAll("\\s+", " ")).toList());
    }

    /** Expects a line with these words, of which {@code *} stands for any one and {@code ...} for any number. */
    Output shows(String format, Object... values) {
        String words = format.formatted(values);
        that(has(words), command + " does not show \"" + words + "\" in " + lines);
        return this;
    }

    Output lacks(String format, Object... values) {
        String words = format.formatted(values);
        that(!has(words), command + " shows \"" + words + "\" in " + lines);
        return this;
    }

    /** Expects a text anywhere, even inside a word. */
    Output mentions(String text) {
        that(lines.stream().anyMatch(line -> line.contains(text)), command + " lacks \"" + text + "\" in " + lines);
        return this;
    }

    /** Returns the rest of the first line that begins with the label. */
    String after(String label) {
        return lines.stream()
            .filter(line -> line.startsWith(label))
            .map(line -> line.substring(label.length()).strip())
            .findFirst()
            .orElseThrow(() -> new AssertionError(command + " has no \"" + label + "\" in " + lines));
    }

    private boolean has(String words) {
        String expression = Arrays.stream(words.split(" ")).map(Output::expressionOf).collect(Collectors.joining());
        Pattern pattern = Pattern.compile(expression + " ");
        return lines.stream().anyMatch(line -> pattern.matcher(" " + line + " ").find());
    }

    private static String expressionOf(String word) {
        return switch (word) {
            case "*" -> " \\S+";
            case "..." -> "( \\S+)*";
            default -> " " + Pattern.quote(word);
        };
    }
}
