package differential.wire;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.message.FetchResponseData;
import org.apache.kafka.common.message.ResponseHeaderData;
import org.apache.kafka.common.message.ShareFetchResponseData;
import org.apache.kafka.common.protocol.ApiKeys;
import org.apache.kafka.common.protocol.ApiMessage;
import org.apache.kafka.common.protocol.ByteBufferAccessor;
import org.apache.kafka.common.record.internal.BaseRecords;
import org.apache.kafka.common.record.internal.DefaultRecordBatch;
import org.apache.kafka.common.record.internal.MemoryRecords;
import org.apache.kafka.common.record.internal.Record;
import org.apache.kafka.common.record.internal.RecordBatch;
import org.apache.kafka.common.utils.Utils;

/** Turns a response frame into JSON with Kafka's generated classes, record batches included. */
final class Decoder {
    private static final JsonNodeFactory JSON = JsonNodeFactory.instance;
    private static final int LONGEST_SHOWN_VALUE = 64;

    private Decoder() {}

    static JsonNode decode(ApiKeys api, short version, int correlationId, ByteBuffer frame) {
        ByteBufferAccessor reader = new ByteBufferAccessor(frame);
        int answered = new ResponseHeaderData(reader, api.responseHeaderVersion(version)).correlationId();
        if (answered != correlationId) {
            throw new IllegalStateException("correlation id " + answered + " instead of " + correlationId);
        }
        ApiMessage body = api.messageType.newResponse();
        body.read(reader, version);
        ObjectNode answer = toJson(body, version);
        if (frame.hasRemaining()) {
            answer.put("trailingBytes", frame.remaining());
        }
        if (body instanceof FetchResponseData fetch) {
            addRecords(fetch, answer);
        } else if (body instanceof ShareFetchResponseData fetch) {
            addRecords(fetch, answer);
        }
        return answer;
    }

    private static ObjectNode toJson(ApiMessage body, short version) {
        try {
            return (ObjectNode) Class.forName(body.getClass().getName() + "JsonConverter")
                    .getMethod("write", body.getClass(), short.class)
                    .invoke(null, body, version);
        } catch (ReflectiveOperationException e) {
            throw new IllegalStateException("cannot convert " + body, e);
        }
    }

    private static void addRecords(FetchResponseData fetch, JsonNode answer) {
        for (int t = 0; t < fetch.responses().size(); t++) {
            var partitions = fetch.responses().get(t).partitions();
            for (int p = 0; p < partitions.size(); p++) {
                addRecords(partitions.get(p).records(), answer.at("/responses/" + t + "/partitions/" + p));
            }
        }
    }

    private static void addRecords(ShareFetchResponseData fetch, JsonNode answer) {
        int t = 0;
        for (var topic : fetch.responses()) {
            for (int p = 0; p < topic.partitions().size(); p++) {
                addRecords(topic.partitions().get(p).records(), answer.at("/responses/" + t + "/partitions/" + p));
            }
            t++;
        }
    }

    /** The generated converter leaves record sets out. */
    private static void addRecords(BaseRecords recordSet, JsonNode partition) {
        if (recordSet instanceof MemoryRecords records) {
            ArrayNode batches = ((ObjectNode) partition).putArray("records");
            // A batch cut short by a byte limit is not listed. Clients discard it too.
            records.batches().forEach(batch -> batches.add(describe(batch)));
        }
    }

    private static JsonNode describe(RecordBatch batch) {
        ObjectNode json = JSON.objectNode()
                .put("baseOffset", batch.baseOffset())
                .put("lastOffset", batch.lastOffset())
                .put("partitionLeaderEpoch", batch.partitionLeaderEpoch())
                .put("magic", batch.magic())
                // The checksum covers the producer id and clocks, so only its validity can agree.
                .put("checksumValid", batch.isValid())
                .put("codec", batch.compressionType().name)
                .put("timestampType", batch.timestampType().name)
                .put("transactional", batch.isTransactional())
                .put("control", batch.isControlBatch())
                .put("hasDeleteHorizon", batch.deleteHorizonMs().isPresent())
                .put("baseTimestamp", ((DefaultRecordBatch) batch).baseTimestamp())
                .put("maxTimestamp", batch.maxTimestamp())
                .put("producerId", batch.producerId())
                .put("producerEpoch", batch.producerEpoch())
                .put("baseSequence", batch.baseSequence())
                .put("count", batch.countOrNull());
        // Two implementations of a codec need not produce the same number of bytes.
        if (!batch.isCompressed()) {
            json.put("size", batch.sizeInBytes());
        }
        ArrayNode records = json.putArray("records");
        batch.forEach(record -> records.add(describe(record)));
        return json;
    }

    private static JsonNode describe(Record record) {
        ObjectNode json = JSON.objectNode()
                .put("offset", record.offset())
                .put("timestamp", record.timestamp())
                .put("key", show(Utils.toNullableArray(record.key())))
                .put("value", show(Utils.toNullableArray(record.value())));
        ArrayNode headers = json.putArray("headers");
        for (Header header : record.headers()) {
            headers.addObject().put("key", header.key()).put("value", show(header.value()));
        }
        return json;
    }

    private static String show(byte[] bytes) {
        if (bytes == null) {
            return null;
        }
        return bytes.length <= LONGEST_SHOWN_VALUE
                ? new String(bytes, StandardCharsets.ISO_8859_1)
                : bytes.length + " bytes with hash " + Arrays.hashCode(bytes);
    }
}
