package interop;

import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;

/** Turns the client's callbacks into futures. */
final class Callbacks {
    private Callbacks() {
    }

    static SendCallback completing(CompletableFuture<SendResult> reply) {
        return new SendCallback() {
            @Override
            public void onSuccess(SendResult result) {
                reply.complete(result);
            }

            @Override
            public void onException(Throwable failure) {
                reply.completeExceptionally(failure);
            }
        };
    }
}
