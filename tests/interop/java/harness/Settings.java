package interop;

/** What the runner configures the brokers with. */
final class Settings {
    static final String CLUSTER = "InteropCluster";
    static final int TRANSACTION_TIMEOUT_MILLIS = 3000;
    static final int TRANSACTION_CHECK_MAX = 10;
    static final int HIGHEST_DELAY_LEVEL = 7;
    static final int MAX_BODY_BYTES = 4 << 20;

    private static final int[] DELAY_SECONDS = {1, 2, 3, 5, 8, 12, 20};

    private Settings() {
    }

    static long delayMillis(int level) {
        return DELAY_SECONDS[level - 1] * 1000L;
    }
}
