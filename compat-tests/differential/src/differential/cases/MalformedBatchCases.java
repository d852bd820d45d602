package differential.cases;

import static differential.fixtures.Records.fetch;
import static differential.fixtures.Records.produce;
import static org.apache.kafka.common.protocol.ApiKeys.PRODUCE;

import differential.fixtures.Batch;
import differential.fixtures.Producer;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Topic;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.function.BiConsumer;
import java.util.function.Consumer;

/** Produce with batches that break the format. Each case ends by showing what was stored. */
final class MalformedBatchCases {
    static final List<Case> ALL = List.of(
            Case.of("produce/batch-framing", PRODUCE, MalformedBatchCases::framing),
            Case.of("produce/batch-header", PRODUCE, MalformedBatchCases::header),
            Case.of("produce/batch-body", PRODUCE, MalformedBatchCases::body));

    private static final short LOG_APPEND_TIME = 0x08;
    private static final short TRANSACTIONAL = 0x10;
    private static final short CONTROL = 0x20;

    private MalformedBatchCases() {}

    private static void framing(Session s) {
        Topic t = Topics.create(s, "t", 1);
        byte[] good = Batch.of(2).bytes();
        s.check("no batch", produce(t, 0, new byte[0]));
        s.check("two batches", produce(t, 0, Batch.concat(good, good)));
        s.check("magic 0", produce(t, 0, Batch.of(1).magic(0)));
        s.check("magic 1", produce(t, 0, Batch.of(1).magic(1)));
        s.check("cut short", produce(t, 0, Arrays.copyOf(good, good.length - 1)));
        s.check("part of a header", produce(t, 0, Arrays.copyOf(good, 10)));
        s.check("stray bytes after the batch", produce(t, 0, Batch.concat(good, new byte[3])));
        s.check("length below a header's", produce(t, 0, Batch.of(2).edited(b -> b.putInt(Batch.LENGTH, 5))));
        byte[] damaged = good.clone();
        damaged[damaged.length - 2] ^= 1;
        s.check("wrong checksum", produce(t, 0, damaged));
        s.check("read back", fetch(t, 0, 0));
    }

    private static void header(Session s) {
        Topic t = Topics.create(s, "t", 1);
        long producer = Producer.idempotentId(s);
        for (String codec : List.of("none", "gzip")) {
            Batch batch = Batch.of(3).codec(codec);
            BiConsumer<String, Consumer<ByteBuffer>> check =
                    (label, edit) -> s.check(codec + ": " + label, produce(t, 0, batch.edited(edit)));
            check.accept("base offset 5", b -> b.putLong(Batch.BASE_OFFSET, 5));
            check.accept("leader epoch 9", b -> b.putInt(Batch.LEADER_EPOCH, 9));
            check.accept("count 0", b -> b.putInt(Batch.COUNT, 0).putInt(Batch.LAST_OFFSET_DELTA, -1));
            check.accept("count against the delta", b -> b.putInt(Batch.LAST_OFFSET_DELTA, 5));
            check.accept("count above the records", b -> b.putInt(Batch.COUNT, 4).putInt(Batch.LAST_OFFSET_DELTA, 3));
            check.accept("count below the records", b -> b.putInt(Batch.COUNT, 2).putInt(Batch.LAST_OFFSET_DELTA, 1));
            check.accept("control flag", b -> flag(b, CONTROL));
            check.accept("log append time flag", b -> flag(b, LOG_APPEND_TIME));
            check.accept("transactional flag alone", b -> flag(b, TRANSACTIONAL));
        }
        s.check("negative sequence",
                produce(t, 0, Batch.of(1).producer(producer, 0, 0).edited(b -> b.putInt(Batch.BASE_SEQUENCE, -5))));
        s.check("read back", fetch(t, 0, 0));
    }

    private static void body(Session s) {
        Topic t = Topics.create(s, "t", 1);
        byte[] record = Batch.of(1).body();
        byte[] negativeLength = record.clone();
        negativeLength[0] = 1;
        byte[] wrongLength = record.clone();
        wrongLength[0] -= 2;
        s.check("record cut short", produce(t, 0, Batch.of(1).withBody(0, Arrays.copyOf(record, record.length - 2))));
        s.check("record length negative", produce(t, 0, Batch.of(1).withBody(0, negativeLength)));
        s.check("record length too small", produce(t, 0, Batch.of(1).withBody(0, wrongLength)));
        s.check("bytes after the last record", produce(t, 0, Batch.of(1).withBody(0, Batch.concat(record, new byte[2]))));
        for (int codec = 1; codec <= 5; codec++) {
            s.check("not compressed with codec " + codec, produce(t, 0, Batch.of(1).withBody(codec, record)));
        }
        s.check("read back", fetch(t, 0, 0));
        s.check("offset delta repeated", produce(t, 0, Batch.of(2).withBody(0, Batch.concat(record, record))));
    }

    private static void flag(ByteBuffer batch, short flag) {
        batch.putShort(Batch.ATTRIBUTES, (short) (batch.getShort(Batch.ATTRIBUTES) | flag));
    }
}
