package differential.random;

import static differential.fixtures.Groups.commit;
import static differential.fixtures.Groups.fetchAllOffsets;
import static differential.fixtures.Groups.fetchOffsets;
import static differential.fixtures.Groups.group;
import static differential.fixtures.Producer.EPOCH_RAISING_END;
import static differential.fixtures.Producer.IMPLICIT_OFFSET_COMMIT;
import static differential.fixtures.Producer.IMPLICIT_PRODUCE;
import static differential.fixtures.Producer.describeProducers;
import static differential.fixtures.Records.LATEST;
import static differential.fixtures.Records.fetch;
import static differential.fixtures.Records.from;
import static differential.fixtures.Records.listOffsets;
import static differential.fixtures.Records.produce;
import static differential.fixtures.Records.readCommitted;
import static differential.wire.Answers.has;
import static differential.wire.Answers.succeeded;

import com.fasterxml.jackson.databind.JsonNode;
import differential.fixtures.Batch;
import differential.fixtures.Producer;
import differential.fixtures.Topics;
import differential.script.Session;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.Arrays;
import java.util.List;
import org.apache.kafka.common.protocol.Errors;

/** Interleaves producers of both protocol generations over two partitions and one group. */
final class TransactionWalk extends Walk {
    private static final int PARTITIONS = 2;

    private static final class Writer {
        private final Producer producer;
        private final boolean implicit;
        private final int[] sequences = new int[PARTITIONS];
        private Request earlierWrite;

        Writer(Producer producer, boolean implicit) {
            this.producer = producer;
            this.implicit = implicit;
        }

        void takeEpoch(JsonNode answer) {
            int epoch = answer.path("producerEpoch").asInt(producer.epoch);
            if (epoch != producer.epoch) {
                producer.epoch = epoch;
                Arrays.fill(sequences, 0);
            }
        }
    }

    private final Topic topic;
    private final String group;
    private final List<Writer> writers;

    TransactionWalk(Session s, long seed) {
        super(s, seed);
        topic = Topics.create(s, "t", PARTITIONS);
        group = group(s, "g");
        writers = List.of(new Writer(new Producer(s, "x"), false), new Writer(new Producer(s, "y"), true),
                new Writer(new Producer(s, "z"), oneIn(2)));
        move(12, () -> write(pick(writers)));
        move(4, () -> commitOffset(pick(writers)));
        move(8, () -> end(pick(writers)));
        move(1, () -> restart(pick(writers)));
        move(2, () -> repeatEarlierWrite(pick(writers)));
        move(2, () -> check("plain produce", produce(topic, below(PARTITIONS), Batch.of(1))));
        move(1, () -> check("plain commit", commit(group, topic, below(PARTITIONS), below(100))));
        move(6, this::read);
        move(3, () -> check("last stable offset", since(2, readCommitted(listOffsets(topic, below(PARTITIONS), LATEST)))));
        move(3, () -> check("offsets", fetchOffsets(group, topic, 0, 1).with("requireStable: ?", oneIn(2))));
        move(2, () -> check("producers", describeProducers(topic, below(PARTITIONS))));
        move(2, () -> describe(pick(writers)));
    }

    private void write(Writer writer) {
        int partition = below(PARTITIONS);
        int count = 1 + below(2);
        if (!writer.implicit && !oneIn(8)) {
            check("add a partition", between(0, 3, writer.producer.addPartitions(topic, partition)));
        }
        Request produce = writer.producer.produce(topic, partition, writer.sequences[partition], count);
        produce = writer.implicit ? since(IMPLICIT_PRODUCE, produce) : between(3, IMPLICIT_PRODUCE - 1, produce);
        if (succeeded(check("produce", produce))) {
            writer.sequences[partition] += count;
            if (writer.earlierWrite == null || oneIn(3)) {
                writer.earlierWrite = produce;
            }
        }
    }

    private void repeatEarlierWrite(Writer writer) {
        if (writer.earlierWrite != null) {
            check("an earlier produce again", writer.earlierWrite);
        }
    }

    private void commitOffset(Writer writer) {
        Request commit = writer.producer.commitOffset(group, topic, below(PARTITIONS), below(100));
        if (writer.implicit) {
            check("commit an offset", since(IMPLICIT_OFFSET_COMMIT, commit));
        } else {
            check("add offsets", writer.producer.addOffsets(group));
            check("commit an offset", between(0, IMPLICIT_OFFSET_COMMIT - 1, commit));
        }
    }

    private void end(Writer writer) {
        boolean commit = oneIn(2);
        Request end = writer.producer.end(commit);
        JsonNode answer = check(commit ? "commit" : "abort",
                writer.implicit ? since(EPOCH_RAISING_END, end) : between(0, EPOCH_RAISING_END - 1, end));
        if (succeeded(answer)) {
            writer.takeEpoch(answer);
            writer.producer.awaitCompletion();
            if (!writer.implicit) {
                // Kafka would refuse the repeat, but then expect its sequence from the next transaction.
                writer.earlierWrite = null;
            }
        }
    }

    private void restart(Writer writer) {
        Request init = Producer.init(writer.producer.transactionalId);
        JsonNode answer = check("restart", init);
        if (has(answer, Errors.CONCURRENT_TRANSACTIONS)) {
            writer.producer.awaitCompletion();
            answer = check("restart, after the abort", init);
        }
        writer.takeEpoch(answer);
    }

    private void read() {
        int partition = below(PARTITIONS);
        int end = s.setUp(listOffsets(topic, partition, LATEST)).at("/topics/0/partitions/0/offset").asInt();
        check("fetch", fetch(topic, partition, below(end + 1)).with("isolationLevel: ?", oneIn(4) ? 0 : 1));
    }

    /** The group's name, and so its partition of the offsets topic, differs between the brokers. */
    private void describe(Writer writer) {
        check("describe", writer.producer.describe().comparing(s.ownEntries("/transactionStates/0/topics", "topic")));
    }

    @Override
    protected void conclude() {
        writers.forEach(this::restart);
        check("whole logs", readCommitted(fetch(topic, List.of(from(0, 0), from(1, 0)))));
        check("all offsets", since(7, fetchAllOffsets(group).with("requireStable: true")));
    }
}
