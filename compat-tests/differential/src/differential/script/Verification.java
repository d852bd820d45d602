package differential.script;

import com.fasterxml.jackson.databind.JsonNode;
import differential.wire.Broker;
import differential.wire.Request;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Supplier;
import org.apache.kafka.common.protocol.ApiKeys;

/**
 * Lets one transactional write at a time reach a broker. Kafka batches the checks that a partition
 * belongs to a transaction, and gives a whole batch the error code that suits one of its request
 * versions: INVALID_TXN_STATE or TRANSACTION_ABORTABLE. Alone, each request gets its own.
 */
final class Verification {
    /** Bounded, so that a broker that leaves these requests unanswered cannot stall the whole run. */
    private static final int LONGEST_WAIT_SECONDS = 5;
    private static final Map<Broker, Lock> TURNS = new ConcurrentHashMap<>();

    private Verification() {}

    static JsonNode inTurn(Broker broker, Request request, Supplier<JsonNode> exchange) {
        boolean write = request.api() == ApiKeys.PRODUCE || request.api() == ApiKeys.TXN_OFFSET_COMMIT;
        if (!write || request.fields().get("transactionalId") == null) {
            return exchange.get();
        }
        Lock turn = TURNS.computeIfAbsent(broker, unseen -> new ReentrantLock(true));
        boolean held = acquire(turn);
        try {
            return exchange.get();
        } finally {
            if (held) {
                turn.unlock();
            }
        }
    }

    private static boolean acquire(Lock turn) {
        try {
            return turn.tryLock(LONGEST_WAIT_SECONDS, TimeUnit.SECONDS);
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
            throw new IllegalStateException("interrupted", e);
        }
    }
}
