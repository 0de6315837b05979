package interop;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Collection;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;

/** Short ways to make and read messages. */
final class Messages {
    private Messages() {
    }

    static Message message(String topic, String body) {
        return new Message(topic, body.getBytes(UTF_8));
    }

    static Message tagged(String topic, String tag, String body) {
        return new Message(topic, tag, body.getBytes(UTF_8));
    }

    static Message keyed(String topic, String keys, String body) {
        return new Message(topic, "", keys, body.getBytes(UTF_8));
    }

    /** Sets a property, even one that the client reserves for itself. */
    static Message with(Message message, String property, Object value) {
        MessageAccessor.putProperty(message, property, value.toString());
        return message;
    }

    static String body(Message message) {
        return new String(message.getBody(), UTF_8);
    }

    static List<String> bodies(Collection<? extends Message> messages) {
        return messages.stream().map(Messages::body).toList();
    }

    /** Returns distinct bodies that are in order when sorted as text. */
    static List<String> numbered(String prefix, int count) {
        return IntStream.range(0, count).mapToObj(i -> String.format("%s-%03d", prefix, i)).toList();
    }

    static List<String> sorted(Collection<String> bodies) {
        return bodies.stream().sorted().toList();
    }

    static byte[] randomBytes(int length) {
        byte[] bytes = new byte[length];
        new Random(length).nextBytes(bytes);
        return bytes;
    }
}
