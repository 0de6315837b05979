package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Messages.message;
import static interop.Messages.numbered;
import static interop.Messages.tagged;

/** Filtering by tag. */
final class TagCases extends Cases {
    @Case
    void anyOfSeveral() throws Exception {
        sendTags("red", "green", "blue");
        send(message(topic, "untagged"));
        send(tagged(topic, "red", "last"));
        member().tags(" red||blue ").start().awaitBodies("red", "blue", "last");
        member(newName()).tags("*").start().awaitBodies("red", "green", "blue", "untagged", "last");
    }

    @Case
    void notAscii() throws Exception {
        sendTags("退款", "订单", "cafe", "café", "🚀");
        member().tags("订单 || café || 🚀").start().awaitBodies("订单", "café", "🚀");
    }

    @Case
    void withEqualHashes() throws Exception {
        sendTags("BB", "Aa");
        member().tags("Aa").start().awaitBodies("Aa");
    }

    @Case
    void afterManyMisses() throws Exception {
        createTopic(1);
        servers.producer.send(numbered("miss", 3000).stream().map(body -> tagged(topic, "common", body)).toList());
        send(tagged(topic, "rare", "hit"));

        member().tags("rare").start().awaitBodies("hit");
        eventually(() -> equal("stored offset", 3001, servers.storedOffset(group, queue)));
    }

    private void sendTags(String... tags) throws Exception {
        createTopic(1);
        for (String tag : tags) {
            send(tagged(topic, tag, tag));
        }
    }
}
