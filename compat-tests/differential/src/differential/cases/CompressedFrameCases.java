package differential.cases;

import static differential.fixtures.Batch.concat;
import static differential.fixtures.Records.fetch;
import static differential.fixtures.Records.produce;
import static org.apache.kafka.common.protocol.ApiKeys.PRODUCE;

import differential.fixtures.Batch;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Topic;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.List;
import net.jpountz.lz4.LZ4Factory;
import net.jpountz.xxhash.XXHashFactory;
import org.apache.kafka.common.compress.Compression;
import org.apache.kafka.common.record.internal.RecordBatch;
import org.apache.kafka.common.utils.internals.ByteBufferOutputStream;

/** Produce with one sound record, whose codec's framing is broken, has a surplus or is merely rare. */
final class CompressedFrameCases {
    static final List<Case> ALL = List.of(
            Case.of("produce/broken-frames", PRODUCE, CompressedFrameCases::broken).since(12),
            Case.of("produce/surplus-in-frames", PRODUCE, CompressedFrameCases::surplus).since(12),
            Case.of("produce/rare-frames", PRODUCE, CompressedFrameCases::rare).since(12));

    private static final byte[] RECORD = Batch.withValueOf(300).body();
    private static final byte[] HEAD = Arrays.copyOf(RECORD, 100);
    private static final byte[] TAIL = Arrays.copyOfRange(RECORD, HEAD.length, RECORD.length);
    private static final byte[] NOTHING = new byte[0];
    private static final byte[] JUNK = hex("6a756e6b6a756e6b6a756e6b");
    /** lz4 and zstd share this format. */
    private static final byte[] SKIPPABLE = hex("502a4d1804000000736b6970");

    private static final int SNAPPY_HEADER_SIZE = 16;
    private static final int LZ4_HEADER_SIZE = 7;
    private static final int LZ4_END_MARK_SIZE = 4;
    private static final int LZ4_VERSION = 0x40;
    private static final int LZ4_INDEPENDENT_BLOCKS = 0x20;
    private static final int LZ4_CONTENT_CHECKSUM = 0x04;

    private CompressedFrameCases() {}

    /** Both brokers refuse these. */
    private static void broken(Session s) {
        Topic t = Topics.create(s, "t", 1);
        byte[] gzip = compress("gzip", RECORD);
        check(s, t, "gzip", "no trailer", cut(gzip, 8));
        check(s, t, "gzip", "trailer cut", cut(gzip, 1));
        check(s, t, "gzip", "wrong checksum", flipped(gzip, gzip.length - 6));
        check(s, t, "gzip", "wrong size", flipped(gzip, gzip.length - 2));

        byte[] snappy = compress("snappy", RECORD);
        check(s, t, "snappy", "block cut", cut(snappy, 2));
        check(s, t, "snappy", "a length with no block", concat(snappy, hex("00000009")));
        check(s, t, "snappy", "bare block cut", cut(bareSnappy(), 2));
        check(s, t, "snappy", "bytes after a bare block", concat(bareSnappy(), JUNK));

        byte[] lz4 = compress("lz4", RECORD);
        check(s, t, "lz4", "no end mark", cut(lz4, LZ4_END_MARK_SIZE));
        check(s, t, "lz4", "end mark cut", cut(lz4, 1));
        check(s, t, "lz4", "block cut", cut(lz4, LZ4_END_MARK_SIZE + 3));
        check(s, t, "lz4", "legacy frame", legacyLz4());
        check(s, t, "lz4", "legacy frame with an end mark", concat(legacyLz4(), new byte[LZ4_END_MARK_SIZE]));
        check(s, t, "lz4", "dependent blocks", lz4WithFlags(0));
        check(s, t, "lz4", "content checksum missing", lz4WithFlags(LZ4_INDEPENDENT_BLOCKS | LZ4_CONTENT_CHECKSUM));
        check(s, t, "lz4", "wrong header checksum", flipped(lz4, LZ4_HEADER_SIZE - 1));
        check(s, t, "lz4", "skippable frame first", concat(SKIPPABLE, lz4));

        byte[] zstd = compress("zstd", RECORD);
        check(s, t, "zstd", "frame cut", cut(zstd, 5));
        check(s, t, "zstd", "bytes after the frame", concat(zstd, JUNK));
        s.check("read back", fetch(t, 0, 0));
    }

    /** Kafka stores these, and librdkafka or kafka-python then cannot read them. */
    private static void surplus(Session s) {
        Topic t = Topics.create(s, "t", 1);
        check(s, t, "gzip", "two members", concat(compress("gzip", HEAD), compress("gzip", TAIL)));
        check(s, t, "gzip", "bytes after the member", concat(compress("gzip", RECORD), JUNK));
        check(s, t, "snappy", "two streams", concat(compress("snappy", HEAD), compress("snappy", TAIL)));
        check(s, t, "snappy", "part of a length", concat(compress("snappy", RECORD), new byte[3]));
        byte[] lz4 = compress("lz4", RECORD);
        check(s, t, "lz4", "an empty second frame", concat(lz4, compress("lz4", NOTHING)));
        check(s, t, "lz4", "skippable frame last", concat(lz4, SKIPPABLE));
        check(s, t, "lz4", "bytes after the frame", concat(lz4, JUNK));
        check(s, t, "lz4", "wrong content checksum",
                concat(lz4WithFlags(LZ4_INDEPENDENT_BLOCKS | LZ4_CONTENT_CHECKSUM), new byte[4]));
        check(s, t, "zstd", "skippable frame cut", concat(compress("zstd", RECORD), cut(SKIPPABLE, 1)));
    }

    /** Both brokers store these, and refuse the last two for the records that they hold. */
    private static void rare(Session s) {
        Topic t = Topics.create(s, "t", 1);
        check(s, t, "snappy", "bare block", bareSnappy());
        byte[] checksum = littleEndian(xxHash(RECORD));
        check(s, t, "lz4", "content checksum",
                concat(lz4WithFlags(LZ4_INDEPENDENT_BLOCKS | LZ4_CONTENT_CHECKSUM), checksum));
        byte[] zstd = compress("zstd", RECORD);
        check(s, t, "zstd", "two frames", concat(compress("zstd", HEAD), compress("zstd", TAIL)));
        check(s, t, "zstd", "skippable frame first", concat(SKIPPABLE, zstd));
        check(s, t, "zstd", "skippable frame last", concat(zstd, SKIPPABLE));
        check(s, t, "zstd", "a second record in a second frame", concat(zstd, zstd));
        check(s, t, "lz4", "two frames", concat(compress("lz4", HEAD), compress("lz4", TAIL)));
        s.check("read back", fetch(t, 0, 0));
    }

    private static void check(Session s, Topic topic, String codec, String label, byte[] body) {
        s.check(codec + ": " + label, produce(topic, 0, Batch.of(1).withBody(Batch.CODECS.indexOf(codec), body)));
    }

    /** As the Java producer frames it. */
    private static byte[] compress(String codec, byte[] data) {
        ByteBufferOutputStream sink = new ByteBufferOutputStream(1024);
        try (OutputStream stream = Compression.of(codec).build().wrapForOutput(sink, RecordBatch.MAGIC_VALUE_V2)) {
            stream.write(data);
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
        return Arrays.copyOf(sink.buffer().array(), sink.position());
    }

    /** As librdkafka sends it: the only block of Java's stream, without the header and the block's length. */
    private static byte[] bareSnappy() {
        byte[] stream = compress("snappy", RECORD);
        return Arrays.copyOfRange(stream, SNAPPY_HEADER_SIZE + Integer.BYTES, stream.length);
    }

    private static byte[] lz4WithFlags(int flags) {
        byte[] frame = compress("lz4", RECORD);
        frame[4] = (byte) (LZ4_VERSION | flags);
        frame[6] = (byte) (xxHash(Arrays.copyOfRange(frame, 4, 6)) >> 8);
        return frame;
    }

    /** Its block's length lies where a modern frame has its flags, and is chosen to pass for sound ones. */
    private static byte[] legacyLz4() {
        String text = "abcdefghijklmnopqrstuvwxyz0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ";
        for (int length = 1; length <= text.length(); length++) {
            byte[] record = new Batch().add(0, "k", text.substring(0, length)).body();
            byte[] block = LZ4Factory.safeInstance().fastCompressor().compress(record);
            if ((block.length & LZ4_INDEPENDENT_BLOCKS) != 0) {
                return concat(concat(hex("02214c18"), littleEndian(block.length)), block);
            }
        }
        throw new IllegalStateException("no record gives a block of a suitable length");
    }

    private static int xxHash(byte[] data) {
        return XXHashFactory.safeInstance().hash32().hash(data, 0, data.length, 0);
    }

    private static byte[] littleEndian(int value) {
        return ByteBuffer.allocate(Integer.BYTES).order(ByteOrder.LITTLE_ENDIAN).putInt(value).array();
    }

    private static byte[] cut(byte[] data, int count) {
        return Arrays.copyOf(data, data.length - count);
    }

    private static byte[] flipped(byte[] data, int index) {
        byte[] copy = data.clone();
        copy[index] ^= 1;
        return copy;
    }

    private static byte[] hex(String digits) {
        return HexFormat.of().parseHex(digits);
    }
}
