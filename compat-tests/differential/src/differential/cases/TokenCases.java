package differential.cases;

import static differential.fixtures.Acl.onCluster;
import static differential.fixtures.Acl.onGroup;
import static differential.fixtures.Acl.onUser;
import static differential.fixtures.Token.HOUR;
import static differential.fixtures.Token.create;
import static differential.fixtures.Token.createFor;
import static differential.fixtures.Token.describe;
import static differential.fixtures.Token.describeAll;
import static differential.fixtures.Token.issue;
import static differential.wire.Request.request;
import static differential.wire.Sasl.authenticate;
import static differential.wire.Scram.SHA_256;
import static differential.wire.Scram.SHA_512;
import static org.apache.kafka.common.acl.AclOperation.ALTER_CONFIGS;
import static org.apache.kafka.common.acl.AclOperation.CREATE_TOKENS;
import static org.apache.kafka.common.acl.AclOperation.DESCRIBE;
import static org.apache.kafka.common.protocol.ApiKeys.CREATE_DELEGATION_TOKEN;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_CLUSTER;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_DELEGATION_TOKEN;
import static org.apache.kafka.common.protocol.ApiKeys.EXPIRE_DELEGATION_TOKEN;
import static org.apache.kafka.common.protocol.ApiKeys.RENEW_DELEGATION_TOKEN;
import static org.apache.kafka.common.protocol.ApiKeys.SASL_AUTHENTICATE;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import differential.fixtures.Login;
import differential.fixtures.Quotas;
import differential.fixtures.Token;
import differential.fixtures.Users;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Answers;
import differential.wire.Connection;
import differential.wire.Request;
import differential.wire.Sasl;
import differential.wire.Scram;
import differential.wire.User;
import java.util.List;

/** Delegation tokens: their four APIs, and logging in with one. */
final class TokenCases {
    static final List<Case> ALL = List.of(
            Case.of("delegation-token/create", CREATE_DELEGATION_TOKEN, TokenCases::creating),
            Case.of("delegation-token/owners", CREATE_DELEGATION_TOKEN, TokenCases::owners).since(3),
            Case.of("delegation-token/renew", RENEW_DELEGATION_TOKEN, TokenCases::renewing),
            Case.of("delegation-token/expire", EXPIRE_DELEGATION_TOKEN, TokenCases::expiring),
            Case.of("delegation-token/describe", DESCRIBE_DELEGATION_TOKEN, TokenCases::describing),
            Case.of("delegation-token/login", SASL_AUTHENTICATE, TokenCases::loggingIn).since(1),
            Case.of("delegation-token/refused-login", SASL_AUTHENTICATE, TokenCases::refusedLogins).since(2),
            Case.of("delegation-token/lapsed", RENEW_DELEGATION_TOKEN, TokenCases::lapsed).since(2));

    private static final Token UNKNOWN = new Token("AAAAAAAAAAAAAAAAAAAAAw", new byte[64]);

    private TokenCases() {}

    /** A user who can log in, and whose one ACL has nothing to do with tokens. */
    private static User user(Session s) {
        return Users.create(s, onGroup(DESCRIBE, s.name("g")));
    }

    private static void creating(Session s) {
        User owner = user(s);
        User renewer = new User(s.name("renewer"), SHA_256);
        Request create = create().by(owner);
        for (long hours : new long[] {-1, 0, 2, 48, 1000}) {
            s.check("a lifetime of " + hours + " h", create.with("maxLifetimeMs: ?", hours * HOUR));
        }
        s.check("the longest lifetime", create.with("maxLifetimeMs: ?", Long.MAX_VALUE));
        s.check("renewers, one of them twice", create(renewer, owner, renewer).by(owner));
        s.check("a renewer without a name", create.with("renewers: [{principalType: 'User', principalName: ''}]"));
        for (String type : List.of("Group", "user", "")) {
            s.check("a renewer of type '" + type + "'", create.with("renewers: [{principalType: ?, principalName: 'r'}]", type));
        }
        checkStored(s, "result");
    }

    private static void owners(Session s) {
        User owner = new User(s.name("owner"), SHA_256);
        s.check("an owner without credentials", createFor(owner));
        User sender = user(s);
        s.check("an empty name", createFor(owner).with("ownerPrincipalName: ''").by(sender));
        s.check("a type without a name", createFor(owner).with("ownerPrincipalName: null").by(sender));
        checkStored(s, "result");
        s.check("its own name with another type", createFor(sender).with("ownerPrincipalType: 'Group'").by(sender));
    }

    /** Kafka's controller sees a change to a token only once it has been published, so each change is awaited. */
    private static void checkChange(Session s, String label, Request change) {
        s.check(label, change);
        checkStored(s, label + ": result");
    }

    private static void checkStored(Session s, String label) {
        Users.settle(s);
        s.check(label, describeAll(s));
    }

    private static void renewing(Session s) {
        User owner = user(s);
        User renewer = user(s);
        Token token = issue(s, createFor(owner, renewer));
        checkChange(s, "shorter, by the owner", token.renew(2 * HOUR).by(owner));
        checkChange(s, "longer, by the renewer", token.renew(5 * HOUR).by(renewer));
        for (long hours : new long[] {-1, 0, 100}) {
            s.check("for " + hours + " h", token.renew(hours * HOUR).by(owner));
        }
        s.check("by the super user who requested it", token.renew(HOUR));
        s.check("by a stranger", token.renew(HOUR).by(User.GUEST));
        s.check("unknown token", UNKNOWN.renew(HOUR));
        s.check("empty HMAC", token.renew(HOUR).with("hmac: ''").by(owner));
        Token brief = issue(s, create().with("maxLifetimeMs: ?", 3 * HOUR).by(owner));
        checkChange(s, "past its lifetime", brief.renew(10 * HOUR).by(owner));
    }

    private static void expiring(Session s) {
        User owner = user(s);
        User renewer = user(s);
        Token token = issue(s, createFor(owner, renewer));
        checkChange(s, "sooner, by the owner", token.expire(2 * HOUR).by(owner));
        checkChange(s, "later than a renewal could, by the renewer", token.expire(48 * HOUR).by(renewer));
        checkChange(s, "past its lifetime", token.expire(Long.MAX_VALUE).by(owner));
        s.check("by the super user who requested it", token.expire(HOUR));
        s.check("by a stranger", token.expire(-1).by(User.GUEST));
        s.check("unknown token", UNKNOWN.expire(-1));
        checkChange(s, "at once", token.expire(-1).by(renewer));
        s.check("again", token.expire(-1).by(owner));
        s.check("renewing it", token.renew(HOUR).by(owner));
    }

    private static void describing(Session s) {
        User owner = user(s);
        User renewer = user(s);
        User requester = Users.create(s, onUser(CREATE_TOKENS, owner.principal()));
        issue(s, create().by(owner));
        issue(s, createFor(owner, renewer).by(requester));
        issue(s, create().by(renewer));
        s.check("all, on the last node", describeAll(s).to(s.cluster().nodes().size()));
        s.check("no owners", describe());
        s.check("an owner", describe(owner));
        s.check("an owner who also renews", describe(renewer));
        s.check("a requester", describe(requester));
        s.check("several, one of them twice", describe(owner, renewer, owner));
        s.check("an unknown owner", describe(new User(s.name("unknown"), SHA_256)));
        s.check("another type", describe().with("owners: [{principalType: 'Group', principalName: ?}]", owner.name()));
        s.check("by the owner", describeAll(s).by(owner));
        s.check("by the renewer", describeAll(s).by(renewer));
        s.check("by the requester", describeAll(s).by(requester));
        s.check("another's, by the renewer", describe(owner).by(renewer));
    }

    private static void loggingIn(Session s) {
        User owner = Users.create(s, onCluster(DESCRIBE), onCluster(ALTER_CONFIGS));
        Token token = issue(s, createFor(owner));
        logIn(s, SHA_512, token.scram(SHA_512));
        logIn(s, "as the token", token.scram(SHA_256).onBehalfOf(token.id()));
        Login login = logIn(s, SHA_256, token.scram(SHA_256));
        Request quota = Quotas.alter(List.of(Quotas.part(Quotas.USER, owner.name())), Quotas.set(Quotas.PRODUCER_RATE, 1));
        login.check("a request for the controller", quota.with("validateOnly: true"))
                .check("create", create())
                .check("renew", token.renew(HOUR))
                .check("expire", token.expire(-1))
                .check("describe", describeAll(s));
        s.setUp(token.expire(-1).by(owner));
        Users.settle(s);
        login.check("once the token is removed", request(DESCRIBE_CLUSTER, ""));
        logIn(s, "removed", token.scram(SHA_256));
    }

    private static void refusedLogins(Session s) {
        User owner = user(s);
        Token token = issue(s, create().by(owner));
        logIn(s, "wrong HMAC", Scram.withToken(SHA_256, token.id(), UNKNOWN.hmac()));
        logIn(s, "unknown token", UNKNOWN.scram(SHA_256));
        logIn(s, "the owner's name as the id", Scram.withToken(SHA_256, owner.name(), token.hmac()));
        logIn(s, "as the owner", token.scram(SHA_256).onBehalfOf(owner.name()));
        logIn(s, "without the extension", new Scram(new User(token.id(), SHA_256), User.PASSWORD));
    }

    /** A token whose time is up stays until the controller's hourly sweep. */
    private static void lapsed(Session s) {
        User owner = user(s);
        Token token = issue(s, create().with("maxLifetimeMs: 1").by(owner));
        s.checkOnce(answer -> !Answers.succeeded(answer), "renew", token.renew(HOUR).by(owner));
        s.check("renew, by a stranger", token.renew(HOUR).by(User.GUEST));
        s.check("expire later", token.expire(HOUR).by(owner));
        s.check("expire later, by a stranger", token.expire(HOUR).by(User.GUEST));
        s.check("describe", describeAll(s));
        // Only the outcome is compared: a broker may refuse the login, or end the session at its first request.
        Connection connection = s.connectWithoutLogin();
        exchange(s, connection, token.scram(SHA_256));
        new Login(s, "login", connection).checkRights();
        checkChange(s, "expire at once", token.expire(-1).by(owner));
    }

    /** Compares the response that ends the login, and the rights that the connection then has. */
    private static Login logIn(Session s, String label, Scram scram) {
        Connection connection = s.connectWithoutLogin();
        JsonNode last = exchange(s, connection, scram);
        Request masked = authenticate("").at(s.version(SASL_AUTHENTICATE)).comparing(answer -> {
            if (Answers.succeeded(answer) && Sasl.token(answer).equals(scram.verifier())) {
                ((ObjectNode) answer).put("authBytes", "<right signature>");
            }
            long lifetimeMs = ((ObjectNode) answer).remove("sessionLifetimeMs").asLong();
            ((ObjectNode) answer).put("sessionLifetimeHours", Math.round((double) lifetimeMs / HOUR));
        });
        s.record(label, masked, last);
        Login login = new Login(s, label, connection);
        login.checkRights();
        return login;
    }

    /** Returns the last response. Kafka refuses an unknown name at the first message, and ottla at the second. */
    private static JsonNode exchange(Session s, Connection connection, Scram scram) {
        int version = s.version(SASL_AUTHENTICATE);
        connection.call(Sasl.handshake(scram.mechanism()).at(1));
        JsonNode challenge = connection.call(authenticate(scram.first()).at(version));
        return Answers.succeeded(challenge) ? connection.call(authenticate(scram.last(Sasl.token(challenge))).at(version)) : challenge;
    }
}
