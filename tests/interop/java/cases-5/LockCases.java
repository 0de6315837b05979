package interop;

import static interop.Check.equal;

import java.util.Set;
import org.apache.rocketmq.common.message.MessageQueue;

/** Queue locks, asked for directly. */
final class LockCases extends Cases {
    @Case
    void haveOneHolder() throws Exception {
        createTopic(2);
        var locks = new Locks(servers, group);
        MessageQueue other = Servers.queue(topic, 1);

        equal("first claim", Set.of(queue), locks.claim("first", queue));
        equal("rival's claim", Set.of(other), locks.claim("second", queue, other));
        equal("renewal", Set.of(queue), locks.claim("first", queue, other));
        equal("claim in another group", Set.of(queue), new Locks(servers, newName()).claim("second", queue));
    }

    @Case
    void releasedOnlyByHolder() throws Exception {
        createTopic(1);
        var locks = new Locks(servers, group);
        locks.claim("first", queue);

        locks.release("second", queue);
        equal("claim after the rival's release", Set.of(), locks.claim("second", queue));
        locks.release("first", queue);
        equal("claim after the holder's release", Set.of(queue), locks.claim("second", queue));
    }
}
