package differential.cases;

import static differential.fixtures.Quotas.ADDRESS;
import static differential.fixtures.Quotas.CLIENT;
import static differential.fixtures.Quotas.CONNECTION_RATE;
import static differential.fixtures.Quotas.DEFAULT;
import static differential.fixtures.Quotas.EXACT;
import static differential.fixtures.Quotas.MUTATION_RATE;
import static differential.fixtures.Quotas.SPECIFIED;
import static differential.fixtures.Quotas.alter;
import static differential.fixtures.Quotas.describe;
import static differential.fixtures.Quotas.match;
import static differential.fixtures.Quotas.part;
import static differential.fixtures.Quotas.remove;
import static differential.fixtures.Quotas.set;
import static org.apache.kafka.common.protocol.ApiKeys.ALTER_CLIENT_QUOTAS;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_CLIENT_QUOTAS;

import com.fasterxml.jackson.databind.node.ArrayNode;
import differential.fixtures.Users;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Request;
import java.util.Arrays;
import java.util.List;
import java.util.Map;

/** Quotas on the rate of new connections from an address (KIP-612). No stored rate is low enough to slow a case. */
final class AddressQuotaCases {
    // An address cannot carry a run's prefix, so the case that stores some runs alone.
    static final List<Case> ALL = List.of(
            Case.of("address-quota/values", ALTER_CLIENT_QUOTAS, AddressQuotaCases::values),
            Case.of("address-quota/stored", DESCRIBE_CLIENT_QUOTAS, AddressQuotaCases::stored).as(Case.Kind.EXCLUSIVE));

    private static final String DRY = "validateOnly: true";
    private static final String ONE_ADDRESS = "127.0.0.9";
    private static final Map<String, Object> HIGH_RATE = set(CONNECTION_RATE, 1_000_000);

    private AddressQuotaCases() {}

    private static Request on(String address, Map<String, Object> change) {
        return alter(List.of(part(ADDRESS, address)), change);
    }

    private static void values(Session s) {
        for (double rate : new double[] {1, 0, -1, 1.5, Integer.MAX_VALUE, Integer.MAX_VALUE + 1.0, Double.NaN}) {
            s.check("rate " + rate, on(ONE_ADDRESS, set(CONNECTION_RATE, rate)).with(DRY));
        }
        // Kafka looks a name up unless it is an address or has a colon, so the only such name is localhost.
        for (String address : Arrays.asList(null, "::1", "localhost", "", "::x")) {
            s.check("address " + address, on(address, HIGH_RATE).with(DRY));
        }
        s.check("a mutation rate", on(ONE_ADDRESS, set(MUTATION_RATE, 1)).with(DRY));
        s.check("with a client id", alter(List.of(part(ADDRESS, ONE_ADDRESS), part(CLIENT, s.name("c"))), HIGH_RATE).with(DRY));
    }

    private static void stored(Session s) {
        List<String> addresses = Arrays.asList(ONE_ADDRESS, "::1", null);
        Request any = describe(match(ADDRESS, SPECIFIED, null));
        try {
            addresses.forEach(address -> s.check("set " + address, on(address, HIGH_RATE)));
            s.check("change", on(ONE_ADDRESS, set(CONNECTION_RATE, 5)));
            Users.settle(s);
            s.check("any address", any);
            s.check("any address, strict, on the last node", any.with("strict: true").to(s.cluster().nodes().size()));
            s.check("one address", describe(match(ADDRESS, EXACT, ONE_ADDRESS)));
            s.check("another spelling", describe(match(ADDRESS, EXACT, "0:0:0:0:0:0:0:1")));
            s.check("the default", describe(match(ADDRESS, DEFAULT, null)));
            s.check("no components", describe().comparing(answer -> ((ArrayNode) answer.get("entries"))
                    .removeIf(entry -> !entry.at("/entity/0/entityType").asText().equals(ADDRESS))));
        } finally {
            addresses.forEach(address -> s.check("remove " + address, on(address, remove(CONNECTION_RATE))));
        }
        Users.settle(s);
        s.check("none left", any);
    }
}
