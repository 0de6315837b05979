package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Messages.message;
import static interop.Messages.numbered;

import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import org.apache.rocketmq.common.MQVersion;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/** The base of the cases that run Apache's mqadmin. */
abstract class MqadminCases extends Cases {
    static final String CLUSTER = Settings.CLUSTER;
    /** That of both the tool and the clients, as in {@code V5_5_1}. */
    static final String VERSION = MQVersion.getVersionDesc(MQVersion.CURRENT_VERSION);
    static final boolean IS_VERSION_4 = VERSION.startsWith("V4");
    private static final Pattern EXCEPTION = Pattern.compile("(Caused by: )?(\\w+\\.)+\\w*Exception\\b.*");

    final String broker = servers.brokerAddrs.get(0);

    /** Runs a command that must succeed. */
    static Output mqadmin(String format, Object... values) throws Exception {
        Output output = attempt(format, values);
        List<String> failures = output.lines().stream().filter(EXCEPTION.asMatchPredicate()).toList();
        equal("exceptions of " + output.command(), List.of(), failures);
        return output;
    }

    /** Runs a command that a server must refuse with this response code. */
    static Output mqadminRefused(int code, String format, Object... values) throws Exception {
        return attempt(format, values).shows("CODE: %d DESC:", code);
    }

    private static Output attempt(String format, Object... values) throws Exception {
        String command = format.formatted(values);
        return Output.of(command, Mqadmin.run(command.split(" ")));
    }

    /** Sends one of Apogee's own requests, for which Apache's tools have no command, and returns its reply's fields. */
    final Map<String, String> request(int code, Map<String, String> fields) throws Exception {
        RemotingCommand request = RemotingCommand.createRequestCommand(code, null);
        fields.forEach(request::addExtField);
        RemotingCommand reply = servers.api().getRemotingClient().invokeSync(broker, request, Servers.TIMEOUT_MILLIS);
        equal("response code with the remark " + reply.getRemark(), 0, reply.getCode());
        return reply.getExtFields();
    }

    /** Creates the case's group and a topic of one queue with so many messages, and returns their bodies. */
    final List<String> createBacklog(int count) throws Exception {
        createTopic(1);
        mqadmin("updateSubGroup -c %s -g %s -d true", CLUSTER, group);
        List<String> sent = numbered("m", count);
        for (String text : sent) {
            send(message(topic, text));
            // Gives each message a store time of its own.
            Thread.sleep(5);
        }
        servers.await(topic, count);
        return sent;
    }

    final long storeTime(int offset) throws Exception {
        return servers.read(topic).get(offset).getStoreTimestamp();
    }

    final void awaitOffset(long offset) throws Exception {
        eventually(() -> equal("stored offset", offset, servers.storedOffset(group, queue)));
    }
}
