package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Messages.message;

import java.util.List;

/** Routes when only the name server restarts. */
final class RouteRestartCases extends Cases {
    @Case
    void neverDenied() throws Exception {
        createTopic(2);
        Restart.now();

        differsOnApache("it denies every topic until the broker's next registration, up to 30 s later");
        equal("first answer", List.of("broker-a read=2 write=2 perm=6"), servers.route(topic));
    }

    @Case
    void servedAgain() throws Exception {
        createTopic(2);
        send(message(topic, "before"));
        Restart.now();

        eventually(() -> servers.route(topic));
        send(message(topic, "after"));
        member().start().awaitBodies("before", "after");
    }
}
