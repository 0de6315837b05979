package interop;

/** Response codes. The clients' own constants moved to another package in 5.0. */
final class Codes {
    static final int SYSTEM_ERROR = 1;
    static final int NOT_SUPPORTED = 3;
    static final int MESSAGE_ILLEGAL = 13;
    static final int NO_PERMISSION = 16;
    static final int TOPIC_NOT_EXIST = 17;
    static final int QUERY_NOT_FOUND = 22;
    static final int SUBSCRIPTION_PARSE_FAILED = 23;
    static final int INVALID_PARAMETER = 29;
    static final int CONSUMER_NOT_ONLINE = 206;
    static final int NO_MESSAGE = 208;
    static final int ILLEGAL_OPERATION = 604;

    private Codes() {
    }
}
