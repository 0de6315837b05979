package interop;

import static interop.Check.equal;
import static interop.Check.that;
import static interop.Messages.message;
import static interop.Messages.with;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.InputStream;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;

/** The page at {@code /metrics}, as Prometheus's own checker sees it. */
final class MetricsCases extends Cases {
    private static final int HTTP_PORT_DISTANCE = 2;

    @Case
    void passPromtool() throws Exception {
        createTopic(1);
        send(with(message(topic, "delayed"), "DELAY", 1));
        member().failingWithRetries(0).start();
        servers.await(deadLetterTopic(), 1);

        String page = fetch();
        for (String family : List.of("rocketmq_message_size_bucket", "apogee_queue_lag_messages")) {
            that(page.contains(family + "{"), "the page has no " + family);
        }
        // Apache's names break Prometheus's conventions, and stay because charts and alerts use them.
        List<String> remarks = promtool(page).stream().filter(remark -> !remark.startsWith("rocketmq_")).toList();
        equal("remarks", List.of(), remarks);
    }

    private String fetch() throws IOException {
        int port = Integer.parseInt(servers.brokerAddrs.get(0).split(":")[1]) + HTTP_PORT_DISTANCE;
        try (InputStream page = URI.create("http://127.0.0.1:" + port + "/metrics").toURL().openStream()) {
            return new String(page.readAllBytes(), UTF_8);
        }
    }

    private static List<String> promtool(String page) throws IOException {
        Path saved = Files.writeString(Path.of("metrics.txt"), page);
        var check = new ProcessBuilder(System.getProperty("promtool"), "check", "metrics");
        return check.redirectInput(saved.toFile()).redirectErrorStream(true).start().inputReader().lines().toList();
    }
}
