package interop;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.util.concurrent.Callable;
import java.util.concurrent.Phaser;

/** The point at which all cases of the process wait while the runner restarts their servers. */
final class Restart {
    private static final int LAST_STEPS = 1;

    private static final Phaser CASES = new Phaser() {
        @Override
        protected boolean onAdvance(int phase, int parties) {
            if (phase == LAST_STEPS && parties > 0) {
                askRunner();
            }
            return false;
        }
    };

    private Restart() {
    }

    static void enrol() {
        CASES.register();
    }

    static void withdraw() {
        CASES.arriveAndDeregister();
    }

    /** Returns once the servers are back. */
    static void now() throws Exception {
        rightAfter(() -> null);
    }

    /** Holds a step back until every case is ready, so that what it starts is still pending at the restart. */
    static <T> T rightAfter(Callable<T> lastStep) throws Exception {
        CASES.arriveAndAwaitAdvance();
        T result = lastStep.call();
        CASES.arriveAndAwaitAdvance();
        return result;
    }

    private static void askRunner() {
        Main.tell("restart");
        try {
            new BufferedReader(new InputStreamReader(System.in, UTF_8)).readLine();
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }
}
