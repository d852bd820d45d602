package differential.cases;

import static differential.fixtures.Records.LATEST;
import static differential.fixtures.Records.fetch;
import static differential.fixtures.Records.listOffsets;
import static differential.fixtures.Records.produce;
import static differential.wire.Request.request;
import static org.apache.kafka.common.protocol.ApiKeys.API_VERSIONS;
import static org.apache.kafka.common.protocol.ApiKeys.METADATA;
import static org.apache.kafka.common.protocol.ApiKeys.PRODUCE;

import differential.fixtures.Batch;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Connection;
import differential.wire.Encoder;
import differential.wire.Request;
import differential.wire.Topic;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.stream.Stream;

/** Version negotiation, framing and the order of requests on a connection. */
final class ConnectionCases {
    static final List<Case> ALL = List.of(
            Case.of("api-versions/listing", API_VERSIONS, s -> s.check("listing", apiVersions())),
            Case.of("api-versions/software-name", API_VERSIONS, ConnectionCases::softwareName).since(3),
            Case.of("api-versions/future-version", API_VERSIONS, ConnectionCases::futureVersion).until(0),
            Case.of("connection/bad-frames", METADATA, ConnectionCases::badFrames).since(1),
            Case.of("connection/unusual-frames", METADATA, ConnectionCases::unusualFrames).since(4),
            Case.of("connection/pipelining", PRODUCE, ConnectionCases::pipelining),
            Case.of("connection/removed-produce-versions", PRODUCE, ConnectionCases::removedProduce).since(0).until(2));

    private static final int KEY_POSITION = 0;
    private static final int VERSION_POSITION = 2;
    private static final int CORRELATION_ID = 7;

    private ConnectionCases() {}

    private static Request apiVersions() {
        return request(API_VERSIONS, "clientSoftwareName: 'differential', clientSoftwareVersion: '1.0'");
    }

    private static void softwareName(Session s) {
        s.check("name with a space", apiVersions().with("clientSoftwareName: 'a b'"));
        s.check("empty version", apiVersions().with("clientSoftwareVersion: ''"));
        s.check("name ending in a dash", apiVersions().with("clientSoftwareName: 'a-'"));
    }

    private static void futureVersion(Session s) {
        Connection connection = s.connect();
        connection.write(Connection.frame(patched(apiVersions().at(3), VERSION_POSITION, 99)));
        s.record("version 99", apiVersions().at(0), connection.receive(API_VERSIONS, 0, CORRELATION_ID));
        s.send(connection, Topics.metadata()).check("the connection stays open");
    }

    private static void badFrames(Session s) {
        Request probe = Topics.metadata(s.name("t")).at(s.version());
        byte[] valid = Encoder.encode(probe, CORRELATION_ID);
        sendRaw(s, "unknown key", probe, Connection.frame(patched(probe, KEY_POSITION, 999)));
        sendRaw(s, "unknown version", probe, Connection.frame(patched(probe, VERSION_POSITION, 99)));
        sendRaw(s, "negative version", probe, Connection.frame(patched(probe, VERSION_POSITION, -1)));
        sendRaw(s, "body cut short", probe, Connection.frame(Arrays.copyOf(valid, valid.length - 8)));
        sendRaw(s, "header cut short", probe, Connection.frame(Arrays.copyOf(valid, 5)));
        sendRaw(s, "empty frame", probe, Connection.frame(new byte[0]));
        sendRaw(s, "negative length", probe, ByteBuffer.allocate(4).putInt(-1).array());
        sendRaw(s, "length over 100 MiB", probe, ByteBuffer.allocate(4).putInt((100 << 20) + 1).array());
    }

    private static void unusualFrames(Session s) {
        Request probe = Topics.metadata().at(s.version());
        byte[] valid = Encoder.encode(probe, CORRELATION_ID);
        s.check("null client id", probe.from(null));
        s.check("empty client id", probe.from(""));
        sendRaw(s, "bytes after the body", probe, Connection.frame(Arrays.copyOf(valid, valid.length + 3)));
        Connection connection = s.connect();
        for (byte single : Connection.frame(valid)) {
            connection.write(new byte[] {single});
        }
        s.record("one byte at a time", probe, connection.receive(METADATA, s.version(), CORRELATION_ID));
    }

    private static void pipelining(Session s) {
        Topic t = Topics.create(s, "t", 1);
        Connection connection = s.connect();
        List<Session.Pending> answers = Stream.of(
                        // It has to time out empty: the produce behind it may not overtake it.
                        fetch(t, 0, 0).with("maxWaitMs: 200"),
                        produce(t, 0, Batch.of(2)),
                        produce(t, 5, Batch.of(1)),
                        produce(t, 0, Batch.of(1)),
                        listOffsets(t, 0, LATEST),
                        produce(t, 0, Batch.of(1)),
                        fetch(t, 0, 2))
                .map(request -> s.send(connection, request))
                .toList();
        for (int i = 0; i < answers.size(); i++) {
            answers.get(i).check("answer " + i);
        }
    }

    private static void removedProduce(Session s) {
        Request header = request(PRODUCE, "").at(3);
        int headerSize = 10 + header.clientId().length();
        // Kafka's classes no longer write these versions: acks, timeout and no topics.
        ByteBuffer payload = ByteBuffer.allocate(headerSize + 10)
                .put(patched(header, VERSION_POSITION, s.version()), 0, headerSize)
                .putShort((short) 1).putInt(1000).putInt(0);
        sendRaw(s, "refused", header.at(s.version()), Connection.frame(payload.array()));
    }

    private static byte[] patched(Request request, int position, int value) {
        return ByteBuffer.wrap(Encoder.encode(request, CORRELATION_ID)).putShort(position, (short) value).array();
    }

    private static void sendRaw(Session s, String label, Request readAs, byte[] bytes) {
        Connection connection = s.connect();
        connection.write(bytes);
        s.record(label, readAs, connection.receive(readAs.api(), readAs.version(), CORRELATION_ID));
    }
}
