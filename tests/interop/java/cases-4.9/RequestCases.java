package interop;

import static interop.Check.equal;
import static interop.Messages.body;
import static interop.Messages.message;
import static interop.Messages.numbered;
import static interop.Messages.with;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.message.Message;

/** Request and reply. */
final class RequestCases extends Cases {
    @Case
    void getsReply() throws Exception {
        createTopic(1);
        startResponder();
        Message reply = requester().request(message(topic, "ping"), Servers.TIMEOUT_MILLIS);
        equal("body", "re: ping", body(reply));
        equal("property", "red", reply.getUserProperty("colour"));
    }

    @Case
    void eachRequesterGetsItsOwn() throws Exception {
        createTopic(1);
        startResponder();
        Map<String, Future<Message>> replies = new HashMap<>();
        for (DefaultMQProducer requester : List.of(requester(), requester())) {
            for (String body : numbered(requester.getInstanceName(), 4)) {
                var reply = new FutureTask<>(() -> requester.request(message(topic, body), Servers.TIMEOUT_MILLIS));
                replies.put(body, reply);
                new Thread(reply).start();
            }
        }
        for (var reply : replies.entrySet()) {
            equal("reply", "re: " + reply.getKey(), body(reply.getValue().get()));
        }
    }

    private DefaultMQProducer requester() throws Exception {
        var requester = start(new DefaultMQProducer(newName()));
        announce(requester);
        return requester;
    }

    private void startResponder() throws Exception {
        var responder = start(new DefaultMQProducer(newName()));
        member().handling(request -> {
            byte[] answer = ("re: " + request.body()).getBytes(UTF_8);
            responder.send(with(MessageUtil.createReplyMessage(request.message(), answer), "colour", "red"));
            return true;
        }).start().awaitQueues(1);
    }
}
