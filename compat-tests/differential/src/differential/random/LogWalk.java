package differential.random;

import static differential.fixtures.Configs.SET;
import static differential.fixtures.Configs.TOPIC;
import static differential.fixtures.Configs.alter;
import static differential.fixtures.Groups.commit;
import static differential.fixtures.Groups.deleteGroups;
import static differential.fixtures.Groups.deleteOffset;
import static differential.fixtures.Groups.fetchAllOffsets;
import static differential.fixtures.Groups.fetchOffsets;
import static differential.fixtures.Groups.group;
import static differential.fixtures.Producer.describeProducers;
import static differential.fixtures.Records.EARLIEST;
import static differential.fixtures.Records.deleteRecords;
import static differential.fixtures.Records.fetch;
import static differential.fixtures.Records.from;
import static differential.fixtures.Records.listOffsets;
import static differential.fixtures.Records.produce;
import static differential.script.Masks.T0;
import static differential.wire.Answers.succeeded;
import static differential.wire.Answers.without;

import differential.fixtures.Batch;
import differential.fixtures.Configs;
import differential.fixtures.Producer;
import differential.fixtures.Records;
import differential.fixtures.Topics;
import differential.script.Session;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/** Writes, reads, trims and reconfigures one topic, and keeps a group's offsets for it. */
final class LogWalk extends Walk {
    private static final int MOST_PARTITIONS = 4;
    private static final List<String> SETTINGS = List.of("compression.type=producer", "compression.type=uncompressed",
            "compression.type=gzip", "compression.type=lz4", "retention.ms=-1", "retention.ms=soon", "segment.bytes=1");

    private final String group;
    private final long producerId;
    private Topic topic;
    private int partitions = 2;
    private long[] ends = new long[MOST_PARTITIONS + 1];
    private int[] sequences = new int[MOST_PARTITIONS + 1];
    private Request lastIdempotent;

    LogWalk(Session s, long seed) {
        super(s, seed);
        topic = Topics.create(s, "t", partitions);
        group = group(s, "g");
        producerId = Producer.idempotentId(s);
        move(20, this::write);
        move(12, this::writeIdempotently);
        move(3, this::retry);
        move(20, this::read);
        move(14, this::lookUp);
        move(4, this::trim);
        move(6, () -> check("commit", commit(group, topic, partition(), below(50))));
        move(5, () -> check("committed offsets", fetchOffsets(group, topic, partition())));
        move(2, () -> check("delete an offset", deleteOffset(group, topic, partition())));
        move(1, () -> check("delete the group", deleteGroups(group)));
        move(2, () -> check("metadata", Topics.metadata(topic.name())));
        move(2, () -> check("producers", describeProducers(topic, partition())));
        move(2, this::reconfigure);
        move(1, this::grow);
        move(1, this::recreate);
    }

    /** Now and then one that does not exist. */
    private int partition() {
        return oneIn(15) ? partitions : below(partitions);
    }

    private Batch batch(int count) {
        Batch batch = new Batch().codec(oneIn(2) ? "none" : pick(Batch.CODECS));
        for (int i = 0; i < count; i++) {
            batch.add(T0 + below(1000), oneIn(8) ? null : "k" + below(5), oneIn(8) ? null : "v".repeat(below(200)));
        }
        return batch;
    }

    private boolean send(String what, int partition, int count, Request produce) {
        long offset = check(what, produce).at("/responses/0/partitionResponses/0/baseOffset").asLong(-1);
        if (offset >= 0) {
            ends[partition] = Math.max(ends[partition], offset + count);
        }
        return offset >= 0;
    }

    private void write() {
        int partition = partition();
        int count = 1 + below(4);
        if (send("produce", partition, count, produce(topic, partition, batch(count)).with("acks: ?", oneIn(2) ? 1 : -1))) {
            // With acks=1 the response comes before the followers have raised the high watermark.
            Records.awaitEnd(s, topic, partition, ends[partition]);
        }
    }

    private void writeIdempotently() {
        int partition = partition();
        int count = 1 + below(3);
        // A producer's first batch stays in order: the idempotence cases cover one that does not.
        int sequence = sequences[partition] > 0 && oneIn(6) ? below(sequences[partition] + 3) : sequences[partition];
        lastIdempotent = produce(topic, partition, batch(count).producer(producerId, 0, sequence));
        if (send("produce sequence " + sequence, partition, count, lastIdempotent)) {
            sequences[partition] = Math.max(sequences[partition], sequence + count);
        }
    }

    private void retry() {
        if (lastIdempotent != null) {
            check("retry", lastIdempotent);
        }
    }

    private long offset(int partition) {
        return below((int) ends[partition] + 2);
    }

    /** Limits are tiny or roomy, since the size of a compressed batch may differ between the brokers. */
    private void read() {
        List<Map<String, Object>> wanted = new ArrayList<>();
        int first = partition();
        for (int i = 0, count = 1 + below(partitions); i < count; i++) {
            int partition = (first + i) % (partitions + 1);
            wanted.add(from(partition, offset(partition), oneIn(3) ? 1 : Records.ROOMY));
        }
        check("fetch", fetch(topic, wanted).with("maxBytes: ?, isolationLevel: ?", oneIn(5) ? 1 : Records.ROOMY, below(2)));
    }

    private void lookUp() {
        long time = oneIn(2) ? T0 + below(1100) : -1 - below(4);
        check("list offsets", listOffsets(topic, partition(), time));
    }

    private void trim() {
        int partition = partition();
        check("delete records", deleteRecords(topic, partition, oneIn(8) ? -1 : offset(partition)));
    }

    private void reconfigure() {
        String setting = pick(SETTINGS);
        check("set " + setting, alter(TOPIC, topic.name(), SET, setting));
        Topics.settle(s);
        check("settings", Configs.describe(TOPIC, topic.name(), "compression.type", "retention.ms"));
    }

    private void grow() {
        int count = 1 + below(MOST_PARTITIONS);
        if (succeeded(check("grow to " + count, Topics.createReplicatedPartitions(s, topic, partitions, count)))) {
            partitions = count;
            Topics.awaitReady(s, topic.name(), partitions);
        }
    }

    private void recreate() {
        check("delete the topic", Topics.deleteTopics(topic.name()));
        Topics.settle(s);
        s.await("its offsets to go", fetchAllOffsets(group), answer -> answer.at("/groups/0/topics").isEmpty());
        check("fetch from the deleted topic", fetch(topic, 0, 0));
        partitions = 1 + below(2);
        check("create the topic", Topics.createTopics(List.of(Topics.replicatedTopic(s, topic.name(), partitions)))
                .comparing(without("configs")));
        topic = Topics.awaitReady(s, topic.name(), partitions);
        ends = new long[ends.length];
        sequences = new int[sequences.length];
        lastIdempotent = null;
    }

    @Override
    protected void conclude() {
        for (int partition = 0; partition < partitions; partition++) {
            long start = check("log start", listOffsets(topic, partition, EARLIEST)).at("/topics/0/partitions/0/offset").asLong();
            check("whole log", fetch(topic, partition, start));
        }
        check("all offsets", since(2, fetchAllOffsets(group)));
    }
}
