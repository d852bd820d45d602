package differential.wire;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import java.io.DataInputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.net.SocketTimeoutException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.function.Function;
import org.apache.kafka.common.protocol.ApiKeys;

/**
 * One socket to a broker. A closed connection, silence and an undecodable frame are answers too,
 * of the form {@code {"connection": "closed"}}, so that they are compared like any other.
 */
public final class Connection implements AutoCloseable {
    public static final int PATIENCE_MS = 20_000;
    private static final int LARGEST_FRAME = 64 << 20;

    private final Socket socket = new Socket();
    private int lastCorrelationId;

    public Connection(InetSocketAddress broker) {
        try {
            socket.connect(broker, PATIENCE_MS);
            socket.setTcpNoDelay(true);
            socket.setSoTimeout(PATIENCE_MS);
        } catch (IOException e) {
            throw new UncheckedIOException("cannot connect to " + broker, e);
        }
    }

    public JsonNode call(Request request) {
        return receive(request.api(), request.version(), send(request));
    }

    /** Returns the correlation id to pass to {@link #receive}. */
    public int send(Request request) {
        write(frame(Encoder.encode(request, ++lastCorrelationId)));
        return lastCorrelationId;
    }

    public static byte[] frame(byte[] payload) {
        return ByteBuffer.allocate(4 + payload.length).putInt(payload.length).put(payload).array();
    }

    public void write(byte[] bytes) {
        try {
            socket.getOutputStream().write(bytes);
        } catch (IOException closedByBroker) {
            // The next receive reports it.
        }
    }

    public JsonNode receive(ApiKeys api, int version, int correlationId) {
        return receive(frame -> Decoder.decode(api, (short) version, correlationId, ByteBuffer.wrap(frame)));
    }

    /** Exchanges SASL tokens without headers, as after SaslHandshake v0. The answer has the form of SaslAuthenticate's. */
    public JsonNode callBare(String token) {
        write(frame(token.getBytes(StandardCharsets.UTF_8)));
        return receive(frame -> JsonNodeFactory.instance.objectNode().put("authBytes", frame));
    }

    private JsonNode receive(Function<byte[], JsonNode> decode) {
        try {
            DataInputStream in = new DataInputStream(socket.getInputStream());
            int length = in.readInt();
            if (length < 0 || length > LARGEST_FRAME) {
                return broken("frame of " + length + " bytes");
            }
            byte[] frame = new byte[length];
            in.readFully(frame);
            return decode.apply(frame);
        } catch (SocketTimeoutException e) {
            return broken("no answer");
        } catch (IOException e) {
            return broken("closed");
        } catch (RuntimeException e) {
            return broken("undecodable answer: " + e);
        }
    }

    public boolean isOpen() {
        return !socket.isClosed();
    }

    private JsonNode broken(String how) {
        close();
        return JsonNodeFactory.instance.objectNode().put("connection", how);
    }

    @Override
    public void close() {
        try {
            socket.close();
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }
}
