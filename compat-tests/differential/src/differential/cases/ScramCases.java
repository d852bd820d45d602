package differential.cases;

import static differential.fixtures.Credentials.credential;
import static differential.fixtures.Credentials.delete;
import static differential.fixtures.Credentials.describe;
import static differential.fixtures.Credentials.upsert;
import static differential.fixtures.Topics.metadata;
import static differential.wire.Sasl.authenticate;
import static differential.wire.Scram.SHA_256;
import static differential.wire.Scram.SHA_512;
import static org.apache.kafka.common.protocol.ApiKeys.ALTER_USER_SCRAM_CREDENTIALS;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_USER_SCRAM_CREDENTIALS;
import static org.apache.kafka.common.protocol.ApiKeys.SASL_AUTHENTICATE;
import static org.apache.kafka.common.protocol.ApiKeys.SASL_HANDSHAKE;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import differential.fixtures.Login;
import differential.fixtures.Users;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Fields;
import differential.wire.Sasl;
import differential.wire.Scram;
import differential.wire.User;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;

/** SCRAM logins, and the two APIs that manage credentials. */
final class ScramCases {
    static final List<Case> ALL = List.of(
            Case.of("scram/login", SASL_AUTHENTICATE, ScramCases::logins),
            Case.of("scram/refusals", SASL_AUTHENTICATE, ScramCases::refusals).since(2),
            Case.of("scram/bare-tokens", SASL_HANDSHAKE, ScramCases::bareTokens).until(0),
            Case.of("alter-scram-credentials/success", ALTER_USER_SCRAM_CREDENTIALS, ScramCases::alter),
            Case.of("alter-scram-credentials/errors", ALTER_USER_SCRAM_CREDENTIALS, ScramCases::alterErrors),
            Case.of("describe-scram-credentials/lookups", DESCRIBE_USER_SCRAM_CREDENTIALS, ScramCases::lookups));

    private ScramCases() {}

    private static User user(Session s, String name, String mechanism) {
        return new User(s.name(name), mechanism);
    }

    private static User stored(Session s, String name, String mechanism) {
        User user = user(s, name, mechanism);
        s.setUp(upsert(user));
        Users.settle(s);
        return user;
    }

    /** Hides the broker's nonce, and its signature if that is right. */
    private static Consumer<JsonNode> masked(Scram scram) {
        return answer -> {
            String token = Sasl.token(answer);
            ((ObjectNode) answer).put("authBytes", token.startsWith("v=") && token.equals(scram.verifier())
                    ? "<right signature>"
                    : token.replaceFirst("^(r=" + Scram.CLIENT_NONCE + ")[^,]+", "$1<nonce>"));
        };
    }

    private static Login challenged(Session s, String label, User user, Scram scram) {
        return new Login(s, label).begin(user.mechanism()).check("first", authenticate(scram.first()).comparing(masked(scram)));
    }

    /** Returns the client's final message. */
    private static String logIn(Session s, String label, User user, Scram scram) {
        Login login = challenged(s, label, user, scram);
        String last = scram.last(login.token());
        login.check("final", authenticate(last).comparing(masked(scram))).checkRights();
        return last;
    }

    private static void logIn(Session s, String label, User user, String password) {
        logIn(s, label, user, new Scram(user, password));
    }

    private static void logins(Session s) {
        for (String mechanism : List.of(SHA_256, SHA_512)) {
            User user = stored(s, "u", mechanism);
            logIn(s, mechanism, user, User.PASSWORD);
            logIn(s, mechanism + ", wrong password", user, "wrong");
        }
        logIn(s, "a name that needs escapes", stored(s, "a=b,c", SHA_256), User.PASSWORD);
    }

    private static void refusals(Session s) {
        User user = stored(s, "u", SHA_256);
        logIn(s, "unknown user", user(s, "unknown", SHA_256), User.PASSWORD);
        logIn(s, "the other mechanism", user(s, "u", SHA_512), User.PASSWORD);
        logIn(s, "a PLAIN user", new User("admin", SHA_256), User.PASSWORD);
        logIn(s, "as itself", user, new Scram(user, User.PASSWORD).onBehalfOf(user.name()));
        logIn(s, "as another", user, new Scram(user, User.PASSWORD).onBehalfOf("admin"));
        new Login(s, "by PLAIN").begin(Sasl.PLAIN).check("token", authenticate(Sasl.plainToken(user.name(), User.PASSWORD)));

        Scram scram = new Scram(user, User.PASSWORD);
        String accepted = logIn(s, "the original", user, scram);
        challenged(s, "replayed", user, scram).check("final", authenticate(accepted)).checkRights();
        Login login = challenged(s, "another nonce", user, scram);
        login.check("final", authenticate(scram.last(login.token(), Scram.CLIENT_NONCE))).checkRights();
        Login repeating = challenged(s, "its own nonce repeated", user, scram);
        String repeated = Scram.CLIENT_NONCE + Scram.nonce(repeating.token());
        repeating.check("final", authenticate(scram.last(repeating.token(), repeated)).comparing(masked(scram)));
        challenged(s, "first message twice", user, scram).check("final", authenticate(scram.first())).checkRights();
        challenged(s, "no final message", user, scram).checkRights();
        for (String first : List.of("", "nonsense", "n,,n=" + user.name(), "p=tls-unique,,n=" + user.name() + ",r=a")) {
            new Login(s, "first message '" + first.replace(user.name(), "u") + "'").begin(SHA_256).check("first", authenticate(first));
        }
    }

    private static void bareTokens(Session s) {
        User user = stored(s, "u", SHA_256);
        for (String password : List.of(User.PASSWORD, "wrong")) {
            Scram scram = new Scram(user, password);
            Login login = new Login(s, "password " + password).begin(SHA_256).checkBare("first", scram.first(), masked(scram));
            login.checkBare("final", scram.last(login.token()), masked(scram)).checkRights();
        }
    }

    private static void checkStored(Session s, String label) {
        Users.settle(s);
        s.check(label, describe().comparing(s.ownEntries("/results", "user")));
    }

    private static void alter(Session s) {
        User u = user(s, "u", SHA_256);
        s.check("nothing", upsert(List.of()));
        s.check("two users", upsert(u).and(upsert(user(s, "v", SHA_512))));
        s.check("a second mechanism", upsert(user(s, "u", SHA_512)));
        checkStored(s, "created");
        s.check("the open connection", metadata().by(u));
        s.check("a new password", upsert(List.of(credential(u, "new"))));
        Users.settle(s);
        logIn(s, "old password", u, User.PASSWORD);
        logIn(s, "new password", u, "new");
        s.check("delete one mechanism", delete(u));
        s.check("delete a user's last", delete(user(s, "v", SHA_512)));
        checkStored(s, "deleted");
        logIn(s, "deleted", u, "new");
        s.check("the connection outlives its credential", metadata().by(u));
    }

    private static void alterErrors(Session s) {
        User u = stored(s, "u", SHA_256);
        User v = user(s, "v", SHA_256);
        for (String change : List.of("name: ''", "mechanism: 0", "mechanism: 3", "iterations: 4095", "iterations: 16384",
                "iterations: 16385", "iterations: -1", "salt: ''", "saltedPassword: ''", "saltedPassword: 'short'",
                "name: '', mechanism: 0", "mechanism: 0, iterations: 1")) {
            Map<String, Object> credential = credential(new User(s.freshName("w"), SHA_256), User.PASSWORD);
            credential.putAll(Fields.of(change));
            s.check(change, upsert(List.of(credential)));
        }
        s.check("delete an unknown user", delete(v));
        s.check("delete the other mechanism", delete(user(s, "u", SHA_512)));
        s.check("delete an empty name", delete(new User("", SHA_256)));
        s.check("delete an unknown mechanism", delete(u).with("deletions: [{name: ?, mechanism: 3}]", u.name()));
        s.check("delete twice", delete(u).and(delete(u)));
        s.check("delete an unknown user twice", delete(v).and(delete(v)));
        s.check("upsert twice", upsert(v).and(upsert(v)));
        s.check("upsert both mechanisms", upsert(v).and(upsert(user(s, "v", SHA_512))));
        s.check("delete and upsert", delete(u).and(upsert(user(s, "u", SHA_512))));
        s.check("bad beside good", delete(v).and(upsert(user(s, "good", SHA_256))));
        Users.settle(s);
        s.check("result", describe(u.name(), v.name(), s.name("good")));
    }

    private static void lookups(Session s) {
        User u = stored(s, "u", SHA_512);
        s.check("known, unknown and empty names", describe(u.name(), s.name("unknown"), ""));
        s.check("a PLAIN user", describe("admin"));
        s.check("names twice", describe(u.name(), u.name(), s.name("unknown"), s.name("unknown")));
        s.check("empty list", describe().comparing(s.ownEntries("/results", "user")));
        s.check("null list", describe().with("users: null").comparing(s.ownEntries("/results", "user")));
    }
}
