package differential.cases;

import static differential.fixtures.Records.append;
import static differential.fixtures.Records.deleteRecords;
import static differential.fixtures.Records.fetch;
import static differential.fixtures.Records.produce;
import static differential.wire.Answers.without;
import static org.apache.kafka.common.protocol.ApiKeys.INIT_PRODUCER_ID;
import static org.apache.kafka.common.protocol.ApiKeys.PRODUCE;

import differential.fixtures.Batch;
import differential.fixtures.Producer;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Topic;
import java.util.List;

/** Producer ids, sequences and epochs without transactions. */
final class IdempotenceCases {
    static final List<Case> ALL = List.of(
            Case.of("idempotence/init", INIT_PRODUCER_ID, IdempotenceCases::init),
            Case.of("idempotence/retries", PRODUCE, IdempotenceCases::retries),
            Case.of("idempotence/epochs", PRODUCE, IdempotenceCases::epochs),
            Case.of("idempotence/unknown-producer", PRODUCE, IdempotenceCases::unknownProducer),
            Case.of("idempotence/behind-a-refusal", PRODUCE, IdempotenceCases::behindARefusal).until(12),
            Case.of("idempotence/state-lifetime", PRODUCE, IdempotenceCases::stateLifetime).since(12));

    private IdempotenceCases() {}

    private static void init(Session s) {
        long earlier = Producer.idempotentId(s);
        s.check("first", Producer.init(null));
        s.check("second", Producer.init(null));
        s.check("the timeout is ignored", Producer.init(null).with("transactionTimeoutMs: -1"));
        s.check("empty transactional id", Producer.init(""));
        if (s.version() >= 3) {
            s.check("with an earlier id", Producer.init(null).with("producerId: ?, producerEpoch: 0", earlier));
            s.check("an id without an epoch", Producer.init(null).with("producerId: ?", earlier));
            s.check("an epoch without an id", Producer.init(null).with("producerEpoch: 0"));
        }
    }

    private static void retries(Session s) {
        Topic t = Topics.create(s, "t", 2);
        long id = Producer.idempotentId(s);
        for (int sequence = 0; sequence < 12; sequence += 2) {
            s.check("sequence " + sequence, produce(t, 0, Batch.of(2).producer(id, 0, sequence)));
        }
        s.check("retry of the last", produce(t, 0, Batch.of(2).producer(id, 0, 10)));
        s.check("retry of the fifth last", produce(t, 0, Batch.of(2).producer(id, 0, 2)));
        s.check("retry of the sixth last", produce(t, 0, Batch.of(2).producer(id, 0, 0)));
        s.check("same start, other length", produce(t, 0, Batch.of(3).producer(id, 0, 10)));
        s.check("gap", produce(t, 0, Batch.of(1).producer(id, 0, 13)));
        s.check("next after the errors", produce(t, 0, Batch.of(1).producer(id, 0, 12)));
        s.check("another partition starts anew", produce(t, 1, Batch.of(1).producer(id, 0, 0)));
        s.check("read back", fetch(t, 0, 8));
    }

    private static void epochs(Session s) {
        Topic t = Topics.create(s, "t", 1);
        long id = Producer.idempotentId(s);
        s.check("epoch 0", produce(t, 0, Batch.of(2).producer(id, 0, 0)));
        s.check("higher epoch, sequence continued", produce(t, 0, Batch.of(1).producer(id, 3, 2)));
        s.check("higher epoch from 0", produce(t, 0, Batch.of(1).producer(id, 3, 0)));
        s.check("lower epoch", produce(t, 0, Batch.of(1).producer(id, 2, 1)));
        s.check("retry from the lower epoch", produce(t, 0, Batch.of(2).producer(id, 0, 0)));
        s.check("read back", fetch(t, 0, 0));
    }

    private static void unknownProducer(Session s) {
        Topic t = Topics.create(s, "t", 2);
        append(s, t, 0, Batch.of(1));
        long id = Producer.idempotentId(s);
        s.check("starts near the largest sequence", produce(t, 0, Batch.of(3).producer(id, 0, Integer.MAX_VALUE - 1)));
        s.check("retry across the wrap", produce(t, 0, Batch.of(3).producer(id, 0, Integer.MAX_VALUE - 1)));
        s.check("continues after the wrap", produce(t, 0, Batch.of(1).producer(id, 0, 1)));
        long other = Producer.idempotentId(s);
        s.check("ends on the largest sequence", produce(t, 0, Batch.of(1).producer(other, 4, Integer.MAX_VALUE)));
        s.check("wraps to 0", produce(t, 0, Batch.of(1).producer(other, 4, 0)));
        s.check("read back", fetch(t, 0, 1));
        s.check("starts late on a partition never written", produce(t, 1, Batch.of(1).producer(id, 0, 7)));
        s.check("goes on from there", produce(t, 1, Batch.of(1).producer(id, 0, 8)));
        s.check("gap after a late start", produce(t, 1, Batch.of(1).producer(id, 0, 10)));
    }

    /** Later versions name a topic by its id, which no client knows before the topic exists. */
    private static void behindARefusal(Session s) {
        long id = Producer.idempotentId(s);
        s.check("refused", produce(Topics.missing(s), 0, Batch.of(1).producer(id, 0, 0)));
        Topic t = Topics.create(s, "missing", 1);
        s.check("the batch behind it",
                produce(t, 0, Batch.of(1).producer(id, 0, 1)).comparing(without("logStartOffset")));
    }

    private static void stateLifetime(Session s) {
        Topic t = Topics.create(s, "t", 1);
        long id = Producer.idempotentId(s);
        append(s, t, 0, Batch.of(2).producer(id, 0, 0));
        s.setUp(deleteRecords(t, 0, -1));
        s.check("retry after DeleteRecords", produce(t, 0, Batch.of(2).producer(id, 0, 0)));
        s.check("gap after DeleteRecords", produce(t, 0, Batch.of(1).producer(id, 0, 9)));
        Topics.delete(s, t);
        Topic again = Topics.create(s, "t", 1);
        append(s, again, 0, Batch.of(1));
        s.check("no retry on a new topic of that name", produce(again, 0, Batch.of(2).producer(id, 0, 0)));
        Topics.delete(s, again);
        Topic third = Topics.create(s, "t", 1);
        s.check("goes on in an empty topic of that name", produce(third, 0, Batch.of(1).producer(id, 0, 2)));
    }
}
