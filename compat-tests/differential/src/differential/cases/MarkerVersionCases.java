package differential.cases;

import static differential.fixtures.Producer.describeProducers;
import static differential.fixtures.Records.fetch;
import static differential.fixtures.Records.readCommitted;
import static differential.wire.Request.request;
import static org.apache.kafka.common.protocol.ApiKeys.WRITE_TXN_MARKERS;

import differential.fixtures.Producer;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;

/** The transaction version in WriteTxnMarkers. Under version 2, a marker that ends a transaction must raise the epoch (KIP-1228). */
final class MarkerVersionCases {
    static final List<Case> ALL = List.of(
            Case.of("write-txn-markers/transaction-version-1", WRITE_TXN_MARKERS, s -> epochs(s, 1)).since(2),
            Case.of("write-txn-markers/transaction-version-2", WRITE_TXN_MARKERS, s -> epochs(s, 2)).since(2));

    private MarkerVersionCases() {}

    private static Request abort(Producer p, int epoch, int transactionVersion, Topic topic) {
        return request(WRITE_TXN_MARKERS, "markers: [{producerId: ?, producerEpoch: ?, transactionResult: false, coordinatorEpoch: 5, "
                + "transactionVersion: ?, topics: [{name: ?, partitionIndexes: [0]}]}]", p.id, epoch, transactionVersion, topic);
    }

    private static void epochs(Session s, int transactionVersion) {
        Topic t = Topics.create(s, "t", 1);
        new Producer(s, "x");
        Producer p = new Producer(s, "x");
        p.write(t, 0, 0, 1);
        s.check("an older epoch", abort(p, p.epoch - 1, transactionVersion, t));
        s.check("the transaction's epoch", abort(p, p.epoch, transactionVersion, t));
        s.check("the producer", describeProducers(t, 0));
        s.check("the next epoch", abort(p, p.epoch + 1, transactionVersion, t));
        s.check("repeated", abort(p, p.epoch + 1, transactionVersion, t));
        s.check("the transaction's epoch again", abort(p, p.epoch, transactionVersion, t));
        s.check("the log", readCommitted(fetch(t, 0, 0)));
    }
}
