package differential.cases;

import static differential.fixtures.Records.deleteRecords;
import static differential.fixtures.Records.fetch;
import static differential.fixtures.Records.from;
import static differential.fixtures.Records.listOffsets;
import static differential.fixtures.Records.produce;
import static differential.script.Masks.T0;
import static org.apache.kafka.common.protocol.ApiKeys.PRODUCE;

import differential.fixtures.Batch;
import differential.fixtures.Groups;
import differential.fixtures.Records;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Connection;
import differential.wire.Request;
import differential.wire.Topic;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.List;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.header.internals.RecordHeader;
import org.xerial.snappy.Snappy;

/** Produce with well-formed batches: codecs, acks, routing and topic settings. */
final class ProduceCases {
    static final List<Case> ALL = List.of(
            Case.of("produce/codecs", PRODUCE, ProduceCases::codecs),
            Case.of("produce/acks", PRODUCE, ProduceCases::acks),
            Case.of("produce/routing", PRODUCE, ProduceCases::routing),
            Case.of("produce/size-limits", PRODUCE, ProduceCases::sizeLimits),
            Case.of("produce/timestamps", PRODUCE, ProduceCases::timestamps),
            Case.of("produce/log-append-time", PRODUCE, ProduceCases::logAppendTime),
            Case.of("produce/compacted-topic", PRODUCE, ProduceCases::compactedTopic),
            Case.of("produce/topic-codec", PRODUCE, ProduceCases::topicCodec).since(12),
            Case.of("produce/min-insync-replicas", PRODUCE, ProduceCases::minInsyncReplicas).since(12));

    private static final long DAY_MS = 86_400_000;
    private static final int SNAPPY = 2;

    private ProduceCases() {}

    private static void codecs(Session s) {
        Topic t = Topics.create(s, "t", 1);
        for (String codec : Batch.CODECS) {
            s.check(codec, produce(t, 0, new Batch().codec(codec)
                    .add(T0 + 5, "key", "value", new RecordHeader("h", new byte[] {1}), new RecordHeader("h", null))
                    .add(T0, null, null)
                    .add(T0 + 9, "", "")
                    .add(T0 + 1, "large", "0123456789".repeat(10_000))));
        }
        s.check("snappy as one raw block", produce(t, 0, Batch.of(3).withBody(SNAPPY, rawSnappy(Batch.of(3).body()))));
        s.check("read back", fetch(t, 0, 0));
    }

    private static byte[] rawSnappy(byte[] plain) {
        try {
            return Snappy.compress(plain);
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    private static void acks(Session s) {
        Topic t = Topics.create(s, "t", 1);
        for (int acks : new int[] {-1, 1, 2, -2}) {
            s.check("acks " + acks, produce(t, 0, Batch.of(1)).with("acks: ?", acks));
        }
        Connection connection = s.connect();
        connection.send(produce(t, 0, Batch.of(2)).with("acks: 0").at(s.version()));
        s.send(connection, Topics.metadata()).check("acks 0 gets no answer");
        Records.awaitEnd(s, t, 0, 4);
        s.check("read back", fetch(t, 0, 0));
        s.send(connection, produce(t, 7, Batch.of(1)).with("acks: 0")).check("a failure under acks 0");
    }

    private static void routing(Session s) {
        Topic t = Topics.create(s, "t", 2);
        Topic u = Topics.create(s, "u", 1);
        Request one = produce(t, 0, Batch.of(1));
        byte[] batch = Batch.of(2).bytes();
        s.check("unknown topic", produce(Topics.missing(s), 0, batch));
        s.check("unknown partition", produce(t, 2, batch));
        s.check("negative partition", produce(t, -1, batch));
        s.check("illegal name, zero id", produce(new Topic("a b", Uuid.ZERO_UUID), 0, batch));
        s.check("good and bad together", one.with("topicData: ["
                + "{name: ?, partitionData: [{index: 1, records: ?}, {index: 9, records: ?}, {index: 0, records: ?}]}, "
                + "{name: ?, partitionData: [{index: 0, records: ?}]}, {name: ?, partitionData: [{index: 0, records: ?}]}]",
                t, batch, batch, new byte[0], Topics.missing(s), batch, u, batch));
        s.check("a partition twice", one.with(
                "topicData: [{name: ?, partitionData: [{index: 0, records: ?}, {index: 0, records: ?}]}]",
                t, Batch.of(1).bytes(), batch));
        s.check("read back", fetch(t, List.of(from(0, 0), from(1, 0))));
        s.check("no topics", one.with("topicData: []"));
        s.check("no partitions", one.with("topicData: [{name: ?, partitionData: []}]", t));
        s.setUp(deleteRecords(u, 0, 1));
        s.check("reports the log start", produce(u, 0, batch));
        s.check("reports the log start on failure", produce(u, 0, new Batch().add(T0 + DAY_MS, "k", "v")));
        Groups.group(s, "g");
        s.check("internal topic", produce(Topics.awaitKnown(s, "__consumer_offsets", 3), 0, batch));
    }

    private static void sizeLimits(Session s) {
        int limit = Batch.withValueOf(1000).bytes().length;
        Topic t = Topics.create(s, "t", 1, "max.message.bytes=" + limit);
        s.check("at the limit", produce(t, 0, Batch.withValueOf(1000)));
        s.check("one byte over", produce(t, 0, Batch.withValueOf(1001)));
        s.check("fits when compressed", produce(t, 0, Batch.withValueOf(50_000).codec("gzip")));
        Topic plain = Topics.create(s, "plain", 1, "max.message.bytes=" + limit, "compression.type=uncompressed");
        s.check("too large once decompressed", produce(plain, 0, Batch.withValueOf(50_000).codec("gzip")));
        Topic small = Topics.create(s, "small", 1, "segment.bytes=1048576", "max.message.bytes=2000000");
        s.check("larger than a segment", produce(small, 0, Batch.withValueOf(1_048_577)));
    }

    private static void timestamps(Session s) {
        Topic t = Topics.create(s, "t", 1);
        for (String codec : List.of("none", "gzip")) {
            Batch unsorted = Batch.at(10, 30, 20).codec(codec);
            s.check(codec + ": max timestamp unset", produce(t, 0, unsorted.edited(b -> b.putLong(Batch.MAX_TIMESTAMP, -1))));
            s.check(codec + ": max timestamp too high",
                    produce(t, 0, unsorted.edited(b -> b.putLong(Batch.MAX_TIMESTAMP, T0 + 99))));
            s.check(codec + ": no timestamp", produce(t, 0, new Batch().codec(codec).add(-1, "k", "v")));
            s.check(codec + ": two records in the future",
                    produce(t, 0, Batch.at(0, DAY_MS, 1, DAY_MS).codec(codec)));
        }
        s.check("read back", fetch(t, 0, 0));
        Topic strict = Topics.create(s, "strict", 1, "message.timestamp.before.max.ms=60000");
        s.check("too old", produce(strict, 0, Batch.of(1)));
    }

    private static void logAppendTime(Session s) {
        Topic t = Topics.create(s, "t", 1, "message.timestamp.type=LogAppendTime");
        s.check("plain", produce(t, 0, Batch.at(3, 1)));
        s.check("compressed", produce(t, 0, Batch.at(3, 1).codec("lz4")));
        s.check("in the future", produce(t, 0, Batch.at(DAY_MS)));
        s.check("read back", fetch(t, 0, 0));
        s.check("by time", listOffsets(t, 0, T0 + 100));
    }

    private static void compactedTopic(Session s) {
        Topic t = Topics.create(s, "t", 1, "cleanup.policy=compact");
        for (String codec : List.of("none", "snappy")) {
            s.check(codec + ": records without a key",
                    produce(t, 0, Batch.of(1).codec(codec).add(T0, null, "v").add(T0, "k", "v").add(T0, null, null)));
            s.check(codec + ": empty key and tombstone", produce(t, 0, new Batch().codec(codec).add(T0, "", null)));
        }
        s.check("no key, and in the future", produce(t, 0, new Batch().add(T0, null, "v").add(T0 + DAY_MS, "k", "v")));
        s.check("read back", fetch(t, 0, 0));
    }

    private static void topicCodec(Session s) {
        for (String target : List.of("uncompressed", "gzip", "snappy", "lz4", "zstd")) {
            Topic t = Topics.create(s, target, 1, "compression.type=" + target);
            Batch.CODECS.forEach(codec -> s.check(codec + " to " + target, produce(t, 0, Batch.at(5, 1, 9).codec(codec))));
            s.check("read back " + target, fetch(t, 0, 0));
        }
    }

    private static void minInsyncReplicas(Session s) {
        Topic t = Topics.create(s, "t", 1, "min.insync.replicas=2");
        s.check("the minimum exceeds the replicas", produce(t, 0, Batch.of(1)));
        s.check("read back", fetch(t, 0, 0));
    }
}
