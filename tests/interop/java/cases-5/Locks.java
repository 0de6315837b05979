package interop;

import java.util.Set;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.body.LockBatchRequestBody;
import org.apache.rocketmq.remoting.protocol.body.UnlockBatchRequestBody;

/** A group's lock requests, made in the name of any client. */
record Locks(Servers servers, String group) {
    /** Returns the queues that were granted. */
    Set<MessageQueue> claim(String clientId, MessageQueue... queues) throws Exception {
        var request = new LockBatchRequestBody();
        request.setConsumerGroup(group);
        request.setClientId(clientId);
        request.setMqSet(Set.of(queues));
        return servers.api().lockBatchMQ(servers.brokerAddrs.get(0), request, Servers.TIMEOUT_MILLIS);
    }

    void release(String clientId, MessageQueue queue) throws Exception {
        var request = new UnlockBatchRequestBody();
        request.setConsumerGroup(group);
        request.setClientId(clientId);
        request.setMqSet(Set.of(queue));
        servers.api().unlockBatchMQ(servers.brokerAddrs.get(0), request, Servers.TIMEOUT_MILLIS, false);
    }
}
