package differential.cases;

import static differential.fixtures.Topics.metadata;
import static differential.wire.Sasl.PLAIN;
import static differential.wire.Sasl.apiVersions;
import static differential.wire.Sasl.authenticate;
import static differential.wire.Sasl.handshake;
import static differential.wire.Sasl.plainToken;
import static org.apache.kafka.common.protocol.ApiKeys.SASL_AUTHENTICATE;
import static org.apache.kafka.common.protocol.ApiKeys.SASL_HANDSHAKE;

import differential.fixtures.Login;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Connection;
import differential.wire.Request;
import differential.wire.Scram;
import differential.wire.User;
import java.nio.ByteBuffer;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** The order of a login, and the PLAIN mechanism. */
final class SaslCases {
    static final List<Case> ALL = List.of(
            Case.of("sasl-handshake/mechanisms", SASL_HANDSHAKE, SaslCases::mechanisms),
            Case.of("sasl-handshake/before", SASL_HANDSHAKE, SaslCases::beforeHandshake).since(1),
            Case.of("sasl-handshake/during", SASL_HANDSHAKE, SaslCases::duringLogin),
            Case.of("sasl-handshake/bare-tokens", SASL_HANDSHAKE, SaslCases::bareTokens).until(0),
            Case.of("sasl-authenticate/plain", SASL_AUTHENTICATE, SaslCases::plain),
            Case.of("sasl-authenticate/out-of-turn", SASL_AUTHENTICATE, SaslCases::outOfTurn));

    private static final String ADMIN_TOKEN = plainToken("admin", User.PASSWORD);
    private static final String GUEST_TOKEN = plainToken("guest", User.PASSWORD);
    private static final int LARGEST_FRAME_BEFORE_LOGIN = 512 << 10;

    private SaslCases() {}

    private static void mechanisms(Session s) {
        for (String mechanism : List.of(PLAIN, Scram.SHA_512)) {
            new Login(s, mechanism).check("handshake", handshake(mechanism));
        }
        for (String mechanism : List.of("GSSAPI", "plain", "")) {
            new Login(s, "'" + mechanism + "'").check("handshake", handshake(mechanism)).check("another try", handshake(PLAIN));
        }
    }

    private static void beforeHandshake(Session s) {
        new Login(s, "no handshake").checkRights();
        new Login(s, "a token first").check("token", authenticate(ADMIN_TOKEN));
        new Login(s, "versions first").check("versions", apiVersions()).begin(PLAIN).check("token", authenticate(ADMIN_TOKEN)).checkRights();
        new Login(s, "only versions").check("versions", apiVersions()).checkRights();
        new Login(s, "versions twice").check("first", apiVersions()).check("second", apiVersions());
        new Login(s, "bad software name").check("first", apiVersions().with("clientSoftwareName: 'a b'")).check("second", apiVersions());
        Connection connection = s.connectWithoutLogin();
        connection.write(ByteBuffer.allocate(4).putInt(LARGEST_FRAME_BEFORE_LOGIN + 1).array());
        s.record("a long frame", handshake(PLAIN).at(s.version()), connection.receive(SASL_HANDSHAKE, s.version(), 1));
    }

    private static void duringLogin(Session s) {
        for (Request request : List.of(handshake(PLAIN), apiVersions(), metadata(s.name("t")))) {
            new Login(s, request.api().name).begin(PLAIN).check("in place of a token", request).checkRights();
        }
    }

    private static void bareTokens(Session s) {
        new Login(s, "admin").begin(PLAIN).checkBare(ADMIN_TOKEN).checkRights();
        new Login(s, "guest").begin(PLAIN).checkBare(GUEST_TOKEN).checkRights();
        new Login(s, "wrong password").begin(PLAIN).checkBare(plainToken("admin", "wrong")).checkRights();
        new Login(s, "a token with a header").begin(PLAIN).check("token", authenticate(ADMIN_TOKEN));
    }

    private static void plain(Session s) {
        Map<String, String> tokens = new LinkedHashMap<>();
        tokens.put("admin", ADMIN_TOKEN);
        tokens.put("guest", GUEST_TOKEN);
        tokens.put("as itself", "guest" + GUEST_TOKEN);
        tokens.put("as another", "admin" + GUEST_TOKEN);
        tokens.put("wrong password", plainToken("admin", "wrong"));
        tokens.put("longer password", plainToken("admin", User.PASSWORD + "x"));
        tokens.put("no password", plainToken("admin", ""));
        tokens.put("unknown user", plainToken("nobody", User.PASSWORD));
        tokens.put("no user", plainToken("", User.PASSWORD));
        tokens.put("two parts", ADMIN_TOKEN.substring(1));
        tokens.put("four parts", ADMIN_TOKEN + "\0");
        tokens.put("empty", "");
        tokens.forEach((label, token) -> new Login(s, label).begin(PLAIN).check("token", authenticate(token)).checkRights());
    }

    private static void outOfTurn(Session s) {
        new Login(s, "after a failure").begin(PLAIN)
                .check("wrong", authenticate(plainToken("admin", "wrong")))
                .check("right", authenticate(ADMIN_TOKEN));
        new Login(s, "after a login").begin(PLAIN)
                .check("guest", authenticate(GUEST_TOKEN))
                .check("handshake", handshake(PLAIN))
                .check("admin", authenticate(ADMIN_TOKEN))
                .checkRights();
        new Login(s, "PLAINTEXT listener", s.connect(User.ANONYMOUS))
                .check("handshake", handshake(PLAIN))
                .check("admin", authenticate(ADMIN_TOKEN))
                .checkRights();
    }
}
