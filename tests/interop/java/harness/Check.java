package interop;

import java.util.Arrays;
import java.util.Objects;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;

/** Assertions, and ways to wait for them to hold. */
final class Check {
    /** Covers two of the clients' 30 s route and heartbeat periods, and a rebalance. */
    private static final int PATIENCE_SECONDS = 90;
    private static final long POLL_MILLIS = 200;

    private Check() {
    }

    static void that(boolean holds, String failure) {
        if (!holds) {
            throw new AssertionError(failure);
        }
    }

    static void equal(String what, Object expected, Object actual) {
        if (!Objects.deepEquals(expected, actual)) {
            throw new AssertionError(what + ": expected " + show(expected) + ", got " + show(actual));
        }
    }

    static void equal(String what, long expected, long actual) {
        that(expected == actual, what + ": expected " + expected + ", got " + actual);
    }

    static void notBefore(String what, long dueMillis, long actualMillis) {
        that(actualMillis >= dueMillis, what + " came " + (dueMillis - actualMillis) + " ms early");
    }

    /** Expects a server to answer with a response code, and returns the client's account of it. */
    static String refused(int code, Step step) throws Exception {
        try {
            step.run();
        } catch (MQBrokerException e) {
            equal("response code of " + e.getErrorMessage(), code, e.getResponseCode());
            return e.getErrorMessage();
        } catch (MQClientException e) {
            equal("response code of " + e.getErrorMessage(), code, e.getResponseCode());
            return e.getErrorMessage();
        }
        throw new AssertionError("expected response code " + code + ", but the request succeeded");
    }

    /** Repeats a step until it stops failing. */
    static void eventually(Step step) throws Exception {
        within(PATIENCE_SECONDS, step);
    }

    /** Like {@link #eventually}, where the time taken is part of what is checked. */
    static void within(int seconds, Step step) throws Exception {
        long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(seconds);
        while (true) {
            boolean lastTry = System.nanoTime() - deadline > 0;
            try {
                step.run();
                return;
            } catch (Exception | AssertionError failure) {
                if (lastTry) {
                    throw failure;
                }
            }
            Thread.sleep(POLL_MILLIS);
        }
    }

    /** Gives the broker time to do something that it should not. Nothing may rely on this being long enough. */
    static void pause(int seconds) throws InterruptedException {
        TimeUnit.SECONDS.sleep(seconds);
    }

    private static String show(Object value) {
        return value instanceof byte[] bytes
            ? bytes.length + " bytes with hash " + Arrays.hashCode(bytes)
            : String.valueOf(value);
    }
}
