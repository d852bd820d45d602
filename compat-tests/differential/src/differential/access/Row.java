package differential.access;

import com.fasterxml.jackson.databind.JsonNode;
import differential.fixtures.Acl;
import differential.fixtures.Users;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Request;
import differential.wire.User;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.function.Function;
import java.util.stream.Stream;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.protocol.ApiKeys;
import org.apache.kafka.common.protocol.Errors;

/**
 * One API's row of the access table: a request and the ACLs that it needs. The request is sent
 * anonymously, by a user without ACLs, by users who each fall short of one, and last by a user with
 * all of them, whose answer also shows whether a refused request took effect. The extras follow.
 */
final class Row {
    private record Attempt(String label, Request request, List<Acl> acls) {}

    private static final List<Errors> REFUSALS = List.of(Errors.TOPIC_AUTHORIZATION_FAILED, Errors.GROUP_AUTHORIZATION_FAILED,
            Errors.CLUSTER_AUTHORIZATION_FAILED, Errors.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
            Errors.DELEGATION_TOKEN_AUTHORIZATION_FAILED);

    private final Request request;
    private final List<Acl> needs;
    private final List<Attempt> extras = new ArrayList<>();

    Row(Request request, Acl... needs) {
        this.request = request;
        this.needs = List.of(needs);
    }

    /** @param prepare sets up what the request works on, as admin */
    static Case row(ApiKeys api, Function<Session, Row> prepare) {
        return Case.of("access/" + kebab(api), api, s -> prepare.apply(s).run(s));
    }

    /** Adds a request by a user with just these ACLs. */
    Row also(String label, Request extra, Acl... acls) {
        extras.add(new Attempt(label, extra, List.of(acls)));
        return this;
    }

    Row alsoIf(boolean applies, String label, Request extra, Acl... acls) {
        return applies ? also(label, extra, acls) : this;
    }

    private void run(Session s) {
        List<Attempt> shortfalls = needs.stream().flatMap(this::shortOf).toList();
        Users users = new Users(s);
        User authorized = users.with(needs);
        Stream.concat(shortfalls.stream(), extras.stream()).forEach(attempt -> users.with(attempt.acls));
        users.create();

        s.check("anonymous", request.by(User.ANONYMOUS));
        JsonNode refused = s.check("no ACLs", request.by(User.GUEST));
        shortfalls.forEach(attempt -> s.check(attempt.label, attempt.request.by(users.with(attempt.acls))));
        JsonNode granted = s.check("authorized", request.by(authorized));
        extras.forEach(attempt -> s.check(attempt.label, attempt.request.by(users.with(attempt.acls))));

        // Otherwise two brokers could agree on a row that is wrong.
        if (granted.findValues("errorCode").stream().anyMatch(code -> REFUSALS.contains(Errors.forCode(code.shortValue())))) {
            throw new IllegalStateException("the row's ACLs were not enough");
        }
        if (!needs.isEmpty() && granted.equals(refused)) {
            throw new IllegalStateException("the row's ACLs made no difference");
        }
    }

    /** Has the other needs, and in place of this one the weaker right that it implies, if any. */
    private Stream<Attempt> shortOf(Acl need) {
        List<Acl> acls = new ArrayList<>(needs);
        acls.remove(need);
        switch (need.operation()) {
            case READ, WRITE, DELETE, ALTER -> acls.add(need.operation(AclOperation.DESCRIBE));
            case ALTER_CONFIGS -> acls.add(need.operation(AclOperation.DESCRIBE_CONFIGS));
            default -> {}
        }
        String label = "without " + kebab(need.operation()) + " on the " + kebab(need.type());
        return acls.isEmpty() ? Stream.empty() : Stream.of(new Attempt(label, request, acls));
    }

    private static String kebab(Enum<?> constant) {
        return constant.name().toLowerCase(Locale.ROOT).replace('_', '-');
    }
}
