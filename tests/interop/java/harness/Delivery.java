package interop;

import org.apache.rocketmq.common.message.MessageExt;

/** One call of a listener. Topic and retry count are copied, because the client changes them afterwards. */
record Delivery(MessageExt message, String topic, int reconsumeTimes, long atMillis) {
    static Delivery of(MessageExt message) {
        return new Delivery(message, message.getTopic(), message.getReconsumeTimes(), System.currentTimeMillis());
    }

    String body() {
        return Messages.body(message);
    }
}
