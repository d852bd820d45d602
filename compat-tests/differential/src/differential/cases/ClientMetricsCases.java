package differential.cases;

import static differential.fixtures.Configs.APPEND;
import static differential.fixtures.Configs.CLIENT_METRICS;
import static differential.fixtures.Configs.DELETE;
import static differential.fixtures.Configs.SUBTRACT;
import static differential.fixtures.Configs.alter;
import static differential.fixtures.Configs.describe;
import static differential.fixtures.Configs.replace;
import static differential.fixtures.Telemetry.subscribe;
import static differential.wire.Request.request;
import static org.apache.kafka.common.protocol.ApiKeys.ALTER_CONFIGS;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_CONFIGS;
import static org.apache.kafka.common.protocol.ApiKeys.INCREMENTAL_ALTER_CONFIGS;
import static org.apache.kafka.common.protocol.ApiKeys.LIST_CONFIG_RESOURCES;

import differential.fixtures.Configs;
import differential.fixtures.Topics;
import differential.fixtures.Users;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Request;
import java.util.List;

/**
 * Client metrics subscriptions in the config APIs. Each stored subscription matches only a client id of
 * the run's own, since one without a match would apply to the clients of every case.
 */
final class ClientMetricsCases {
    static final List<Case> ALL = List.of(
            Case.of("client-metrics/describe", DESCRIBE_CONFIGS, ClientMetricsCases::describing),
            Case.of("client-metrics/incremental", INCREMENTAL_ALTER_CONFIGS, ClientMetricsCases::changing),
            Case.of("client-metrics/replace", ALTER_CONFIGS, ClientMetricsCases::replacing),
            Case.of("client-metrics/values", INCREMENTAL_ALTER_CONFIGS, ClientMetricsCases::values).since(1),
            Case.of("client-metrics/list", LIST_CONFIG_RESOURCES, ClientMetricsCases::listing));

    private static final String DRY = "validateOnly: true";

    private ClientMetricsCases() {}

    private static String ownClient(Session s) {
        return "match=client_id=" + s.name("c");
    }

    private static Request list(Session s, Integer... types) {
        return request(LIST_CONFIG_RESOURCES, "resourceTypes: ?", List.of(types)).comparing(s.ownEntries("/configResources", "resourceName"));
    }

    private static void checkStored(Session s, String label) {
        Users.settle(s);
        s.check(label, describe(CLIENT_METRICS, s.name("m")));
        s.check(label + ", listed", list(s, CLIENT_METRICS));
    }

    private static void describing(Session s) {
        String m = s.name("m");
        s.check("unknown subscription", describe(CLIENT_METRICS, m));
        s.check("empty name", describe(CLIENT_METRICS, ""));
        s.setUp(subscribe(m, ownClient(s), "metrics=a., b."));
        Users.settle(s);
        s.check("all keys", describe(CLIENT_METRICS, m));
        s.check("named keys", describe(CLIENT_METRICS, m, "metrics", "no.such.key"));
        s.check("synonyms and documentation", describe(CLIENT_METRICS, m).with("includeSynonyms: true, includeDocumentation: true"));
    }

    private static void changing(Session s) {
        String m = s.name("m");
        s.check("validate only", subscribe(m, ownClient(s)).with(DRY));
        s.check("delete from an unknown subscription", alter(CLIENT_METRICS, m, DELETE, "metrics"));
        checkStored(s, "not made");
        s.check("set", subscribe(m, ownClient(s), "metrics=a.,b.", "interval.ms=1000"));
        s.check("append", alter(CLIENT_METRICS, m, APPEND, "metrics=b.,c."));
        s.check("subtract", alter(CLIENT_METRICS, m, SUBTRACT, "metrics=a.,z."));
        s.check("append to a number", alter(CLIENT_METRICS, m, APPEND, "interval.ms=1"));
        s.check("bad beside good", subscribe(m, "metrics=z.", "interval.ms=1"));
        checkStored(s, "changed");
        s.check("delete two keys", alter(CLIENT_METRICS, m, DELETE, "metrics", "interval.ms"));
        checkStored(s, "one key left");
        s.check("delete the last key", alter(CLIENT_METRICS, m, DELETE, "match"));
        checkStored(s, "gone");
    }

    private static void replacing(Session s) {
        String m = s.name("m");
        s.check("make", replace(CLIENT_METRICS, m, ownClient(s), "metrics=a.", "interval.ms=1000"));
        s.check("replace", replace(CLIENT_METRICS, m, ownClient(s), "metrics=b."));
        s.check("bad value", replace(CLIENT_METRICS, m, ownClient(s), "interval.ms=1"));
        s.check("empty name", replace(CLIENT_METRICS, "", ownClient(s)));
        checkStored(s, "replaced");
        s.check("no keys", replace(CLIENT_METRICS, m));
        checkStored(s, "gone");
    }

    private static void values(Session s) {
        List<String> configs = List.of(
                "interval.ms=99", "interval.ms=100", "interval.ms=3600000", "interval.ms=3600001", "interval.ms=-1",
                "interval.ms=soon", "interval.ms=", "interval.ms", "metrics=", "metrics=*", "metrics=a.,a.", "metrics=a.,,b.",
                "match=", "match=client_id", "match=client_id=", "match==a", "match=client_id=a=b", "match=client_id=(",
                "match=client_name=a", "match= client_id = a ", "match=client_id=a,client_id=b", "match=client_id=a,client_id=a",
                "no.such.key=1");
        for (String config : configs) {
            s.check(config, subscribe(s.name("m"), config).with(DRY));
        }
        s.check("empty name", subscribe("", "metrics=a.").with(DRY));
        s.check("a name that no topic could have", subscribe(s.name("a b/c"), "metrics=a.").with(DRY));
    }

    private static void listing(Session s) {
        Topics.create(s, "t", 1);
        s.setUp(subscribe(s.name("m"), ownClient(s)).and(subscribe(s.name("n"), ownClient(s))));
        Users.settle(s);
        s.check("no filter", list(s));
        if (s.version() >= 1) {
            s.check("subscriptions", list(s, CLIENT_METRICS));
            s.check("topics", list(s, Configs.TOPIC));
            s.check("both, one of them twice", list(s, CLIENT_METRICS, Configs.TOPIC, CLIENT_METRICS));
        }
    }
}
