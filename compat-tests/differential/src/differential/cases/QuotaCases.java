package differential.cases;

import static differential.fixtures.Quotas.CLIENT;
import static differential.fixtures.Quotas.CONSUMER_RATE;
import static differential.fixtures.Quotas.DEFAULT;
import static differential.fixtures.Quotas.EXACT;
import static differential.fixtures.Quotas.PRODUCER_RATE;
import static differential.fixtures.Quotas.REQUEST_SHARE;
import static differential.fixtures.Quotas.SPECIFIED;
import static differential.fixtures.Quotas.USER;
import static differential.fixtures.Quotas.alter;
import static differential.fixtures.Quotas.describe;
import static differential.fixtures.Quotas.match;
import static differential.fixtures.Quotas.part;
import static differential.fixtures.Quotas.remove;
import static differential.fixtures.Quotas.set;
import static differential.fixtures.Records.append;
import static differential.fixtures.Records.fetch;
import static differential.fixtures.Records.produce;
import static org.apache.kafka.common.protocol.ApiKeys.ALTER_CLIENT_QUOTAS;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_CLIENT_QUOTAS;
import static org.apache.kafka.common.protocol.ApiKeys.FETCH;
import static org.apache.kafka.common.protocol.ApiKeys.PRODUCE;

import com.fasterxml.jackson.databind.node.ObjectNode;
import differential.fixtures.Batch;
import differential.fixtures.Topics;
import differential.fixtures.Users;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.stream.Stream;

/** The two quota APIs, and what a throttled client is told. Each stored entity has a name of the run's own. */
final class QuotaCases {
    static final List<Case> ALL = List.of(
            Case.of("alter-client-quotas/success", ALTER_CLIENT_QUOTAS, QuotaCases::changes),
            Case.of("alter-client-quotas/entities", ALTER_CLIENT_QUOTAS, QuotaCases::entities),
            Case.of("alter-client-quotas/values", ALTER_CLIENT_QUOTAS, QuotaCases::values),
            Case.of("describe-client-quotas/filters", DESCRIBE_CLIENT_QUOTAS, QuotaCases::filters),
            Case.of("describe-client-quotas/errors", DESCRIBE_CLIENT_QUOTAS, QuotaCases::badFilters),
            Case.of("throttling/produce", PRODUCE, s -> throttling(s, PRODUCER_RATE, t -> produce(t, 0, large()))).since(13),
            Case.of("throttling/fetch", FETCH, s -> throttling(s, CONSUMER_RATE, t -> fetch(t, 0, 0))).since(18));

    private static final String DRY = "validateOnly: true";

    private QuotaCases() {}

    private static List<Map<String, Object>> user(Session s, String name) {
        return List.of(part(USER, s.name(name)));
    }

    private static Request own(Session s, Object... components) {
        return describe(components).comparing(s.ownEntries("/entries", "entity"));
    }

    private static void checkStored(Session s, String label) {
        Users.settle(s);
        s.check(label, own(s));
    }

    private static void changes(Session s) {
        var u = user(s, "u");
        s.check("each key", alter(u, set(PRODUCER_RATE, 1000), set(CONSUMER_RATE, 2000), set(REQUEST_SHARE, 12.5)));
        s.check("two entities", alter(List.of(part(CLIENT, s.name("c"))), set(PRODUCER_RATE, 1))
                .and(alter(List.of(part(CLIENT, s.name("a b/%")), part(USER, s.name("CN=a,O=b"))), set(CONSUMER_RATE, 1))));
        s.check("validate only", alter(user(s, "dry"), set(PRODUCER_RATE, 1)).with(DRY));
        s.check("no changes", alter(user(s, "idle")));
        s.check("no entries", alter(u).with("entries: []"));
        checkStored(s, "set");
        s.check("change and remove", alter(u, set(PRODUCER_RATE, 3000), remove(CONSUMER_RATE)));
        s.check("remove what is not set", alter(u, remove(CONSUMER_RATE)));
        s.check("remove an unknown key", alter(u, remove("no_such_rate")));
        s.check("remove an entity's last", alter(List.of(part(CLIENT, s.name("c"))), remove(PRODUCER_RATE)));
        checkStored(s, "changed");
    }

    private static void entities(Session s) {
        Map<String, Object> rate = set(PRODUCER_RATE, 1000);
        s.check("default user", alter(List.of(part(USER, null)), rate).with(DRY));
        s.check("both defaults", alter(List.of(part(USER, null), part(CLIENT, null)), rate).with(DRY));
        s.check("no parts", alter(List.of(), rate));
        s.check("unknown type", alter(List.of(part("group", s.name("g"))), rate));
        s.check("empty type", alter(List.of(part("", s.name("g"))), rate));
        s.check("empty user", alter(List.of(part(USER, "")), rate).with(DRY));
        s.check("empty client id", alter(List.of(part(CLIENT, "")), rate).with(DRY));
        s.check("a type twice", alter(List.of(part(USER, s.name("a")), part(USER, s.name("b"))), rate).with(DRY));
        s.check("an entity twice", alter(user(s, "u"), rate).and(alter(user(s, "u"), rate)).with(DRY));
        s.check("an address", alter(List.of(part("ip", "127.0.0.1")), set("connection_creation_rate", 1000)).with(DRY));
        s.check("an address with a byte rate", alter(List.of(part("ip", "127.0.0.1")), rate).with(DRY));
        s.check("an address and a user", alter(List.of(part("ip", "127.0.0.1"), part(USER, s.name("u"))), rate).with(DRY));
        s.check("bad beside good", alter(List.of(), rate).and(alter(user(s, "good"), rate)));
        checkStored(s, "result");
    }

    private static void values(Session s) {
        var u = user(s, "u");
        for (String key : List.of(PRODUCER_RATE, CONSUMER_RATE, REQUEST_SHARE)) {
            for (double value : new double[] {0, -1, 0.5, 1.5, 1e18, 1e19, Double.POSITIVE_INFINITY, Double.NaN}) {
                s.check(key + "=" + value, alter(u, set(key, value)).with(DRY));
            }
        }
        for (String key : List.of("controller_mutation_rate", "connection_creation_rate", "no_such_rate")) {
            s.check(key, alter(u, set(key, 10)).with(DRY));
        }
        s.check("a key twice", alter(u, set(PRODUCER_RATE, 1), set(PRODUCER_RATE, 2)));
        s.check("bad beside good", alter(u, set(PRODUCER_RATE, 1), set(CONSUMER_RATE, -1)));
        checkStored(s, "nothing changed");
    }

    private static void filters(Session s) {
        String u = s.name("u");
        String c = s.name("c");
        s.setUp(Stream.of(
                        List.of(part(USER, u)),
                        List.of(part(CLIENT, c)),
                        List.of(part(USER, u), part(CLIENT, c)),
                        List.of(part(USER, u), part(CLIENT, null)),
                        List.of(part(USER, null), part(CLIENT, c)),
                        List.of(part(USER, s.name("v"))))
                .map(entity -> alter(entity, set(PRODUCER_RATE, 1000)))
                .reduce(Request::and)
                .orElseThrow());
        Users.settle(s);
        Map<String, Request> filters = new LinkedHashMap<>();
        filters.put("no components", own(s));
        filters.put("a user", own(s, match(USER, EXACT, u)));
        filters.put("an unknown user", own(s, match(USER, EXACT, s.name("unknown"))));
        filters.put("an empty name", own(s, match(USER, EXACT, "")));
        filters.put("the default user", own(s, match(USER, DEFAULT, null)));
        filters.put("any user", own(s, match(USER, SPECIFIED, null)));
        filters.put("a client", own(s, match(CLIENT, EXACT, c)));
        filters.put("a user and a client", own(s, match(CLIENT, EXACT, c), match(USER, EXACT, u)));
        filters.put("a user and the default client", own(s, match(USER, EXACT, u), match(CLIENT, DEFAULT, null)));
        filters.put("any user and any client", own(s, match(USER, SPECIFIED, null), match(CLIENT, SPECIFIED, null)));
        filters.put("any address", own(s, match("ip", SPECIFIED, null)));
        filters.forEach((label, filter) -> {
            s.check(label, filter);
            s.check(label + ", strict", filter.with("strict: true"));
        });
    }

    private static void badFilters(Session s) {
        s.check("unknown type", describe(match("group", SPECIFIED, null)));
        s.check("empty type", describe(match("", SPECIFIED, null)));
        s.check("a type twice", describe(match(USER, EXACT, "a"), match(USER, DEFAULT, null)));
        s.check("exact without a name", describe(match(USER, EXACT, null)));
        s.check("default with a name", describe(match(USER, DEFAULT, "a")));
        s.check("any with a name", describe(match(USER, SPECIFIED, "a")));
        s.check("unknown match type", describe(match(USER, 9, null)));
        s.check("an address and a user", describe(match("ip", SPECIFIED, null), match(USER, SPECIFIED, null)));
    }

    private static Batch large() {
        return Batch.withValueOf(50_000);
    }

    /** How long a client must wait depends on the clock, so only whether it must is compared. */
    private static void throttling(Session s, String key, Function<Topic, Request> transfer) {
        Topic t = Topics.create(s, "t", 1);
        append(s, t, 0, large());
        s.setUp(alter(List.of(part(CLIENT, s.name("slow"))), set(key, 1000)));
        Users.settle(s);
        Request request = transfer.apply(t)
                .comparing(answer -> ((ObjectNode) answer).put("throttleTimeMs", answer.get("throttleTimeMs").asInt() > 0));
        s.start(request.from(s.name("slow"))).check("crossing the quota");
        s.start(request.from(s.name("slow"))).check("over the quota, on a new connection");
        s.start(request.from(s.name("other"))).check("another client");
    }
}
