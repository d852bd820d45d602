package differential.cases;

import static differential.fixtures.Telemetry.getSubscriptions;
import static differential.fixtures.Telemetry.instance;
import static differential.fixtures.Telemetry.push;
import static org.apache.kafka.common.protocol.ApiKeys.GET_TELEMETRY_SUBSCRIPTIONS;
import static org.apache.kafka.common.protocol.ApiKeys.PUSH_TELEMETRY;

import com.fasterxml.jackson.databind.JsonNode;
import differential.fixtures.Configs;
import differential.fixtures.Telemetry;
import differential.fixtures.Users;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Answers;
import differential.wire.Connection;
import differential.wire.Request;
import differential.wire.Sasl;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.List;
import java.util.stream.Stream;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.record.internal.CompressionType;
import org.apache.kafka.common.telemetry.internals.ClientTelemetryUtils;
import org.apache.kafka.common.utils.Utils;
import org.apache.kafka.shaded.io.opentelemetry.proto.metrics.v1.Gauge;
import org.apache.kafka.shaded.io.opentelemetry.proto.metrics.v1.Metric;
import org.apache.kafka.shaded.io.opentelemetry.proto.metrics.v1.MetricsData;
import org.apache.kafka.shaded.io.opentelemetry.proto.metrics.v1.NumberDataPoint;
import org.apache.kafka.shaded.io.opentelemetry.proto.metrics.v1.ResourceMetrics;
import org.apache.kafka.shaded.io.opentelemetry.proto.metrics.v1.ScopeMetrics;

/**
 * GetTelemetrySubscriptions and PushTelemetry (KIP-714). A change to any subscription makes Kafka forget
 * when each client last asked or pushed, so the cases that depend on that run alone.
 */
final class TelemetryCases {
    static final List<Case> ALL = List.of(
            Case.of("telemetry/matching", GET_TELEMETRY_SUBSCRIPTIONS, TelemetryCases::matching),
            Case.of("telemetry/selectors", GET_TELEMETRY_SUBSCRIPTIONS, TelemetryCases::selectors),
            Case.of("telemetry/payloads", PUSH_TELEMETRY, TelemetryCases::payloads),
            Case.of("telemetry/changed-subscription", PUSH_TELEMETRY, TelemetryCases::changedSubscription).as(Case.Kind.EXCLUSIVE),
            Case.of("telemetry/intervals", PUSH_TELEMETRY, TelemetryCases::intervals).as(Case.Kind.EXCLUSIVE));

    private static final int TELEMETRY_MAX_BYTES = 1 << 20;
    private static final String METRIC = "org.apache.kafka.differential";

    private TelemetryCases() {}

    /** Makes a subscription for the client ids of this run that match the pattern. */
    private static void subscribe(Session s, String name, String pattern, String... configs) {
        Stream<String> all = Stream.concat(Stream.of("match=client_id=" + s.name(pattern)), Stream.of(configs));
        s.setUp(Telemetry.subscribe(s.name(name), all.toArray(String[]::new)));
    }

    private static Request asClient(Session s, String client) {
        return getSubscriptions().from(s.name(client));
    }

    private static void matching(Session s) {
        subscribe(s, "first", "(one|two|all)", "metrics=a.,b.", "interval.ms=60000");
        subscribe(s, "second", "two", "metrics=b.,a.x,c.", "interval.ms=90000");
        subscribe(s, "everything", "all", "metrics=d.,*", "interval.ms=1000");
        subscribe(s, "slow", "slow", "metrics=e.", "interval.ms=3600000");
        subscribe(s, "empty", "empty", "interval.ms=2000");
        Users.settle(s);
        for (String client : List.of("none", "one", "two", "all", "slow", "empty", "one-more")) {
            s.check("client " + client, asClient(s, client));
        }
        s.check("null client id", getSubscriptions().from(null));
        s.check("on the last node", asClient(s, "one").to(s.cluster().nodes().size()));
    }

    private static void selectors(Session s) {
        Uuid instance = Uuid.randomUuid();
        List<String> selectors = List.of(
                "client_instance_id=" + instance,
                "client_software_name=differential",
                "client_software_name=diff",
                "client_software_version = 1\\..*",
                "client_source_address=127\\.0\\.0\\.1",
                "client_source_address=127\\.0\\.0\\.2",
                "client_source_port=[0-9]+",
                "client_source_port=0,client_source_port=.*");
        for (int i = 0; i < selectors.size(); i++) {
            subscribe(s, "m" + i, "c," + selectors.get(i), "metrics=selector" + i);
        }
        Users.settle(s);
        Connection connection = s.connect();
        connection.call(Sasl.apiVersions().at(3));
        s.send(connection, getSubscriptions(instance).from(s.name("c"))).check("an instance id of its own choice");
        s.send(connection, asClient(s, "c")).check("another instance");
    }

    private static byte[] metrics(CompressionType compression) {
        Gauge.Builder gauge = Gauge.newBuilder().addDataPoints(NumberDataPoint.newBuilder().setAsDouble(1.5));
        ScopeMetrics.Builder scope = ScopeMetrics.newBuilder().addMetrics(Metric.newBuilder().setName(METRIC).setGauge(gauge));
        MetricsData data = MetricsData.newBuilder().addResourceMetrics(ResourceMetrics.newBuilder().addScopeMetrics(scope)).build();
        try {
            return Utils.toArray(ClientTelemetryUtils.compress(data, compression));
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    /** The first push of a new client, which cannot come too early. */
    private static Request firstPush(Session s) {
        return push(s.setUp(asClient(s, "c"))).from(s.name("c"));
    }

    private static void payloads(Session s) {
        subscribe(s, "m", "c", "metrics=" + METRIC);
        Users.settle(s);
        for (CompressionType compression : CompressionType.values()) {
            String fields = "compressionType: " + compression.id + ", metrics: ?";
            s.check(compression.name, firstPush(s).with(fields, metrics(compression)));
            s.check(compression.name + ", empty", firstPush(s).with(fields, new byte[0]));
            s.check(compression.name + ", malformed", firstPush(s).with(fields, new byte[] {-1, -1, -1}));
        }
        s.check("a metric that was not requested", push(s.setUp(getSubscriptions())).with("metrics: ?", metrics(CompressionType.NONE)));
        byte[] tooLarge = new byte[TELEMETRY_MAX_BYTES + 1];
        s.check("too large", firstPush(s).with("metrics: ?", tooLarge));
        s.check("negative compression type", firstPush(s).with("compressionType: -1"));
        s.check("unknown compression type, and too large", firstPush(s).with("compressionType: 5, metrics: ?", tooLarge));
        s.check("unknown subscription and compression type", firstPush(s).with("subscriptionId: 0, compressionType: 5"));
        s.check("no instance id", firstPush(s).with("clientInstanceId: ?", Uuid.ZERO_UUID));
        s.check("unknown instance", firstPush(s).with("clientInstanceId: ?", Uuid.randomUuid()));
        s.check("to the last node", firstPush(s).to(s.cluster().nodes().size()));
    }

    private static void changedSubscription(Session s) {
        String client = s.name("c");
        subscribe(s, "m", "c", "metrics=a.");
        Users.settle(s);
        JsonNode first = s.check("at first", asClient(s, "c"));
        Request get = getSubscriptions(instance(first)).from(client);
        subscribe(s, "other", "other", "metrics=b.");
        Users.settle(s);
        s.check("push after a change for other clients", push(first).from(client));
        subscribe(s, "m", "c", "metrics=b.");
        Users.settle(s);
        s.check("push after a change", push(first).from(client));
        // Kafka throttles the next push if this client asks in the same millisecond in which it last pushed.
        Users.settle(s);
        JsonNode second = s.check("the new subscription", get);
        s.check("push under the new subscription", push(second).from(client));
        s.setUp(Configs.replace(Configs.CLIENT_METRICS, s.name("m")));
        Users.settle(s);
        s.check("push after its removal", push(second).from(client));
        s.check("no subscription", get);
    }

    private static void intervals(Session s) {
        subscribe(s, "quick", "quick", "metrics=*", "interval.ms=100");
        Users.settle(s);
        JsonNode client = s.setUp(getSubscriptions());
        Request get = getSubscriptions(instance(client));
        s.check("asking again", get);
        s.check("the first push", push(client));
        s.check("an early push", push(client));
        s.check("an early push with a wrong subscription", push(client).with("subscriptionId: 0"));
        s.check("asking after a push", get);
        s.check("an early last push", push(client).with("terminating: true"));
        s.check("another last push", push(client).with("terminating: true"));
        s.check("a push after the last", push(client));

        for (String fault : List.of("subscriptionId: 0", "compressionType: 5", "compressionType: 1")) {
            JsonNode refused = s.setUp(getSubscriptions());
            s.check(fault, push(refused).with("metrics: ?", metrics(CompressionType.NONE)).with(fault));
            s.check(fault + ", then asking", getSubscriptions(instance(refused)));
        }

        Request quick = push(s.setUp(asClient(s, "quick"))).from(s.name("quick"));
        s.setUp(quick);
        s.checkOnce(Answers::succeeded, "a push after the interval", quick);
    }
}
