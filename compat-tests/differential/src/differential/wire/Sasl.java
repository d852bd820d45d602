package differential.wire;

import static differential.wire.Request.request;
import static org.apache.kafka.common.protocol.ApiKeys.API_VERSIONS;
import static org.apache.kafka.common.protocol.ApiKeys.SASL_AUTHENTICATE;
import static org.apache.kafka.common.protocol.ApiKeys.SASL_HANDSHAKE;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.BinaryNode;
import java.nio.charset.StandardCharsets;

/** The requests of a login. */
public final class Sasl {
    public static final String PLAIN = "PLAIN";

    private Sasl() {}

    /** Compares only the outcome: {@code api-versions/listing} has the rest. */
    public static Request apiVersions() {
        return request(API_VERSIONS, "clientSoftwareName: 'differential', clientSoftwareVersion: '1.0'")
                .comparing(Answers.without("apiKeys", "supportedFeatures", "finalizedFeatures"));
    }

    public static Request handshake(String mechanism) {
        return request(SASL_HANDSHAKE, "mechanism: ?", mechanism);
    }

    public static Request authenticate(String token) {
        return request(SASL_AUTHENTICATE, "authBytes: ?", token);
    }

    public static String plainToken(String user, String password) {
        return "\0" + user + "\0" + password;
    }

    /** The broker's token in a SaslAuthenticate answer, or nothing if the connection broke. */
    public static String token(JsonNode answer) {
        return answer.get("authBytes") instanceof BinaryNode bytes ? new String(bytes.binaryValue(), StandardCharsets.UTF_8) : "";
    }

    static void logIn(Connection connection, User user) {
        exchange(connection, user, handshake(user.mechanism()));
        if (user.mechanism().equals(PLAIN)) {
            exchange(connection, user, authenticate(plainToken(user.name(), User.PASSWORD)));
        } else {
            Scram scram = new Scram(user, User.PASSWORD);
            exchange(connection, user, authenticate(scram.last(token(exchange(connection, user, authenticate(scram.first()))))));
        }
    }

    private static JsonNode exchange(Connection connection, User user, Request request) {
        JsonNode answer = connection.call(request.at(1));
        if (!Answers.succeeded(answer)) {
            throw new IllegalStateException(user.name() + " could not log in: " + request.api().name + " gave " + answer);
        }
        return answer;
    }
}
