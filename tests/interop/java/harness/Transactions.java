package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Check.that;
import static interop.Messages.body;

import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** A transactional producer whose answers the case dictates, and which counts the broker's check-backs. */
final class Transactions implements TransactionListener {
    final TransactionMQProducer producer;
    private final Map<String, LocalTransactionState> answers = new ConcurrentHashMap<>();
    private final List<Delivery> checks = new CopyOnWriteArrayList<>();

    /** Starts a producer of the case's producer group, and makes it known to the broker. */
    Transactions(Cases owner) throws Exception {
        producer = new TransactionMQProducer(owner.topic + "_producers");
        producer.setTransactionListener(this);
        // The broker checks back only on a connection that has sent a heartbeat.
        producer.setHeartbeatBrokerInterval(1000);
        owner.announce(owner.start(producer));
    }

    SendResult send(Message message, LocalTransactionState decision) throws MQClientException {
        SendResult result = producer.sendMessageInTransaction(message, decision);
        equal("send status", SendStatus.SEND_OK, result.getSendStatus());
        return result;
    }

    /** Sets the answer to check-backs about a body, which until then is "unknown". */
    void answer(String body, LocalTransactionState decision) {
        answers.put(body, decision);
    }

    List<Delivery> checksOf(String body) {
        return checks.stream().filter(check -> check.body().equals(body)).toList();
    }

    List<Delivery> awaitChecks(String body, int atLeast) throws Exception {
        eventually(() -> that(checksOf(body).size() >= atLeast, body + " had " + checksOf(body).size() + " checks"));
        return checksOf(body);
    }

    @Override
    public LocalTransactionState executeLocalTransaction(Message message, Object decision) {
        return (LocalTransactionState) decision;
    }

    @Override
    public LocalTransactionState checkLocalTransaction(MessageExt message) {
        checks.add(Delivery.of(message));
        return answers.getOrDefault(body(message), LocalTransactionState.UNKNOW);
    }
}
