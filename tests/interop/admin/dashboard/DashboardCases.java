package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Messages.numbered;

import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** The base of the cases that repeat the requests of Apache's dashboard, through the library that it uses. */
abstract class DashboardCases extends Cases {
    final DefaultMQAdminExt admin = servers.connect(new DefaultMQAdminExt(Servers.TIMEOUT_MILLIS), newName());
    final String broker = servers.brokerAddrs.get(0);

    DashboardCases() {
        try {
            admin.start();
        } catch (MQClientException e) {
            throw new IllegalStateException(e);
        }
        atEnd(admin::shutdown);
    }

    /** Has a member of the case's group consume a new topic of one queue, which holds so many messages. */
    final Member consumed(int count) throws Exception {
        createTopic(1);
        sendAll(numbered("m", count));
        Member member = member().start();
        eventually(() -> equal("stored offset", count, servers.storedOffset(group, queue)));
        return member;
    }
}
