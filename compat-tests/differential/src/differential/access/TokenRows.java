package differential.access;

import static differential.access.Row.row;
import static differential.fixtures.Acl.onCluster;
import static differential.fixtures.Acl.onToken;
import static differential.fixtures.Acl.onUser;
import static differential.fixtures.Token.HOUR;
import static org.apache.kafka.common.acl.AclOperation.CREATE_TOKENS;
import static org.apache.kafka.common.acl.AclOperation.DESCRIBE;
import static org.apache.kafka.common.acl.AclOperation.DESCRIBE_TOKENS;
import static org.apache.kafka.common.protocol.ApiKeys.CREATE_DELEGATION_TOKEN;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_DELEGATION_TOKEN;
import static org.apache.kafka.common.protocol.ApiKeys.EXPIRE_DELEGATION_TOKEN;
import static org.apache.kafka.common.protocol.ApiKeys.RENEW_DELEGATION_TOKEN;

import differential.fixtures.Token;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Request;
import differential.wire.Scram;
import differential.wire.User;
import java.util.List;
import java.util.function.Function;
import org.apache.kafka.common.acl.AclOperation;

/** The delegation token APIs, which alone use the resource types User and DelegationToken. */
final class TokenRows {
    static final List<Case> ALL = List.of(
            row(CREATE_DELEGATION_TOKEN, TokenRows::creating),
            row(RENEW_DELEGATION_TOKEN, s -> asRenewer(s, token -> token.renew(2 * HOUR))),
            row(EXPIRE_DELEGATION_TOKEN, s -> asRenewer(s, token -> token.expire(2 * HOUR))),
            row(DESCRIBE_DELEGATION_TOKEN, TokenRows::describing));

    private TokenRows() {}

    private static User user(Session s, String name) {
        return new User(s.name(name), Scram.SHA_256);
    }

    private static Row creating(Session s) {
        if (s.version() < 3) {
            return new Row(Token.create());
        }
        User owner = user(s, "owner");
        Request create = Token.createFor(owner);
        return new Row(create, onUser(CREATE_TOKENS, owner.principal()))
                .also("for itself, no ACLs", Token.create())
                .also("naming itself, no ACLs", Token.createFor(User.GUEST))
                .also("a bad renewer, no ACLs", create.with("renewers: [{principalType: 'Group', principalName: 'g'}]"))
                .also("the name without its type", create, onUser(CREATE_TOKENS, owner.name()))
                .also("a prefix", create, onUser(CREATE_TOKENS, "User:" + s.name("")).prefixed())
                .also("DescribeTokens instead", create, onUser(DESCRIBE_TOKENS, owner.principal()))
                .also("All on the user", create, onUser(AclOperation.ALL, owner.principal()))
                .also("All on the cluster instead", create, onCluster(AclOperation.ALL));
    }

    /** The token says who may renew or expire it, and no ACL adds to that. Here it names the user without ACLs. */
    private static Row asRenewer(Session s, Function<Token, Request> action) {
        User owner = user(s, "owner");
        Token token = Token.issue(s, Token.createFor(owner, User.GUEST));
        Request request = action.apply(token);
        return new Row(request).also("every right, but not a renewer", request,
                onToken(AclOperation.ALL, token.id()), onUser(AclOperation.ALL, owner.principal()), onCluster(AclOperation.ALL));
    }

    private static Row describing(Session s) {
        User owner = user(s, "owner");
        Token token = Token.issue(s, Token.createFor(owner));
        Token.issue(s, Token.createFor(owner));
        Token.issue(s, Token.createFor(user(s, "other")));
        Request describe = Token.describeAll(s);
        return new Row(describe, onToken(DESCRIBE, token.id()))
                .also("Describe on every token", describe, onToken(DESCRIBE, "*"))
                .also("DescribeTokens on the owner", describe, onUser(DESCRIBE_TOKENS, owner.principal()))
                .also("DescribeTokens on the owner, one token denied", describe,
                        onUser(DESCRIBE_TOKENS, owner.principal()), onToken(DESCRIBE, token.id()).denied())
                .also("CreateTokens on the owner instead", describe, onUser(CREATE_TOKENS, owner.principal()))
                .also("All on the cluster instead", describe, onCluster(AclOperation.ALL));
    }
}
