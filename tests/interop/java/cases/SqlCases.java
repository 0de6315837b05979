package interop;

import static interop.Check.refused;
import static interop.Check.that;
import static interop.Messages.message;
import static interop.Messages.tagged;
import static interop.Messages.with;

import java.util.regex.Pattern;
import org.apache.rocketmq.common.message.Message;

/** SQL92 subscriptions of push consumers. */
final class SqlCases extends Cases {
    @Case
    void selectsByProperty() throws Exception {
        createTopic(1);
        send(order("cheap", 5, "eu"));
        send(order("abroad", 50, "us"));
        send(message(topic, "bare"));
        send(order("wanted", 50, "eu"));
        send(order("also wanted", 100, "亚洲"));

        member().sql("price BETWEEN 10 AND 100 AND region IN ('eu', '亚洲')").start()
            .awaitBodies("wanted", "also wanted");
    }

    @Case
    void selectsByTagAndNull() throws Exception {
        createTopic(1);
        send(with(tagged(topic, "red", "priced"), "price", 1));
        send(tagged(topic, "blue", "blue"));
        send(tagged(topic, "red", "wanted"));
        member().sql("TAGS = 'red' AND price IS NULL").start().awaitBodies("wanted");
    }

    @Case
    void selectsLiveMessages() throws Exception {
        createTopic(1);
        Member member = member().sql("price > 10").failingOnce().start().awaitQueues(1);
        send(order("cheap", 5, "eu"));
        send(order("retried", 50, "eu"));
        member.awaitBodies("retried", "retried");
    }

    @Case
    void badExpressionStopsStart() throws Exception {
        createTopic(1);
        String remark = refused(Codes.SUBSCRIPTION_PARSE_FAILED, member().sql("price > 10 AND region = = 'eu'")::start);
        that(Pattern.compile("\\b2[45]\\b").matcher(remark).find(), "no position (24 or 25) in: " + remark);
    }

    @Case
    void deepNestingStopsStart() throws Exception {
        createTopic(1);
        String nested = "(".repeat(10_000) + "price > 1" + ")".repeat(10_000);
        refused(Codes.SUBSCRIPTION_PARSE_FAILED, member().sql(nested)::start);
    }

    private Message order(String body, int price, String region) {
        return with(with(message(topic, body), "price", price), "region", region);
    }
}
