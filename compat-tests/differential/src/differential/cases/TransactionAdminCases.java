package differential.cases;

import static differential.fixtures.Producer.describeProducers;
import static differential.fixtures.Records.append;
import static differential.wire.Request.request;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_PRODUCERS;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_TRANSACTIONS;
import static org.apache.kafka.common.protocol.ApiKeys.LIST_TRANSACTIONS;

import differential.fixtures.Batch;
import differential.fixtures.Producer;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Answers;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;
import org.apache.kafka.common.Uuid;

/** DescribeProducers, DescribeTransactions and ListTransactions. */
final class TransactionAdminCases {
    static final List<Case> ALL = List.of(
            Case.of("describe-producers/states", DESCRIBE_PRODUCERS, TransactionAdminCases::producers),
            Case.of("describe-transactions/states", DESCRIBE_TRANSACTIONS, TransactionAdminCases::describe),
            Case.of("list-transactions/filters", LIST_TRANSACTIONS, TransactionAdminCases::list));

    private TransactionAdminCases() {}

    private static void producers(Session s) {
        Topic t = Topics.create(s, "t", 2);
        append(s, t, 0, Batch.of(1), Batch.of(3).producer(Producer.idempotentId(s), 2, 0));
        Producer p = new Producer(s, "x");
        p.write(t, 0, 0, 2);
        s.check("idempotent and open", describeProducers(t, 0, 1));
        p.finish(true);
        s.check("committed", describeProducers(t, 0));
        s.check("unknown partition", describeProducers(t, 9));
        s.check("unknown topic", describeProducers(Topics.missing(s), 0));
        s.check("illegal topic", describeProducers(new Topic("a b", Uuid.ZERO_UUID), 0));
    }

    private static void describe(Session s) {
        Topic t = Topics.create(s, "t", 2);
        Topic u = Topics.create(s, "u", 1);
        Producer p = new Producer(s, "x");
        s.check("known, unknown and empty ids", Producer.describe(p.transactionalId, Producer.transactionalId(s, "y"), ""));
        s.check("no ids", Producer.describe(new String[0]));
        s.setUp(p.addPartitions(t, 1, 0));
        p.write(u, 0, 0, 1);
        s.check("open", p.describe());
        Topics.delete(s, u);
        s.check("one of its topics deleted", p.describe());
        p.finish(true);
        s.check("committed all the same", p.describe());
    }

    private static void list(Session s) {
        Topic t = Topics.create(s, "t", 1);
        new Producer(s, "idle");
        Producer open = new Producer(s, "open");
        open.write(t, 0, 0, 1);
        Producer done = new Producer(s, "done");
        done.write(t, 0, 0, 1);
        done.finish(false);
        Request list = request(LIST_TRANSACTIONS, "").comparing(s.ownEntries("/transactionStates", "transactionalId"));
        s.checkOnce(Answers::succeeded, "all", list);
        s.check("by state", list.with("stateFilters: ['Ongoing', 'CompleteAbort']"));
        s.check("known and unknown states", list.with("stateFilters: ['Empty', 'ongoing']"));
        s.check("only an unknown state", list.with("stateFilters: ['Asleep']"));
        s.check("by producer id", list.with("producerIdFilters: [?]", open.id));
        s.check("by producer id and state", list.with("producerIdFilters: [?], stateFilters: ['Empty']", open.id));
        if (s.version() >= 1) {
            s.check("running for an hour", list.with("durationFilter: 3600000"));
        }
        if (s.version() >= 2) {
            s.check("by pattern", list.with("transactionalIdPattern: '.*-(open|idle)'"));
            s.check("a pattern matches the whole id", list.with("transactionalIdPattern: 'open'"));
            s.check("empty pattern", list.with("transactionalIdPattern: ''"));
            s.check("malformed pattern", list.with("transactionalIdPattern: '('"));
        }
    }
}
