package differential.cases;

import static differential.fixtures.Configs.APPEND;
import static differential.fixtures.Configs.BROKER;
import static differential.fixtures.Configs.BROKER_LOGGER;
import static differential.fixtures.Configs.DELETE;
import static differential.fixtures.Configs.SET;
import static differential.fixtures.Configs.SUBTRACT;
import static differential.fixtures.Configs.TOPIC;
import static differential.fixtures.Configs.alter;
import static differential.fixtures.Configs.replace;
import static differential.fixtures.Records.append;
import static differential.fixtures.Records.fetch;
import static differential.fixtures.Records.produce;
import static differential.wire.Request.request;
import static org.apache.kafka.common.protocol.ApiKeys.ALTER_CONFIGS;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_CONFIGS;
import static org.apache.kafka.common.protocol.ApiKeys.INCREMENTAL_ALTER_CONFIGS;
import static org.apache.kafka.common.protocol.ApiKeys.LIST_CONFIG_RESOURCES;

import com.fasterxml.jackson.databind.JsonNode;
import differential.fixtures.Batch;
import differential.fixtures.Configs;
import differential.fixtures.Groups;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Fields;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.stream.Stream;

/** DescribeConfigs, AlterConfigs, IncrementalAlterConfigs and ListConfigResources for topics and brokers. */
final class ConfigCases {
    static final List<Case> ALL = List.of(
            Case.of("describe-configs/topic", DESCRIBE_CONFIGS, ConfigCases::describeTopic),
            Case.of("describe-configs/broker", DESCRIBE_CONFIGS, ConfigCases::describeBroker),
            Case.of("describe-configs/errors", DESCRIBE_CONFIGS, ConfigCases::describeErrors),
            Case.of("alter-configs/topic", ALTER_CONFIGS, ConfigCases::replaceTopic),
            Case.of("incremental-alter-configs/operations", INCREMENTAL_ALTER_CONFIGS, ConfigCases::operations),
            Case.of("incremental-alter-configs/errors", INCREMENTAL_ALTER_CONFIGS, ConfigCases::alterErrors),
            Case.of("incremental-alter-configs/values", INCREMENTAL_ALTER_CONFIGS, ConfigCases::values).since(1),
            Case.of("incremental-alter-configs/broker", INCREMENTAL_ALTER_CONFIGS, ConfigCases::alterBroker).as(Case.Kind.EXCLUSIVE),
            Case.of("incremental-alter-configs/broker-values", INCREMENTAL_ALTER_CONFIGS, ConfigCases::brokerValues).since(1),
            Case.of("incremental-alter-configs/broker-stored", INCREMENTAL_ALTER_CONFIGS, ConfigCases::storedForBroker)
                    .since(1).as(Case.Kind.EXCLUSIVE),
            Case.of("incremental-alter-configs/logger", INCREMENTAL_ALTER_CONFIGS, ConfigCases::logger),
            Case.of("list-config-resources/types", LIST_CONFIG_RESOURCES, ConfigCases::listResources));

    /** Broker settings that mean the same in both brokers, and that neither's launcher sets. */
    private static final String[] COMMON_BROKER_KEYS = {
        "auto.create.topics.enable", "compression.type", "delete.topic.enable", "fetch.max.bytes",
        "group.max.session.timeout.ms", "group.min.session.timeout.ms", "log.cleanup.policy", "log.retention.bytes",
        "log.retention.hours", "log.retention.ms", "log.segment.bytes", "message.max.bytes", "num.partitions",
        "offsets.retention.minutes", "offsets.topic.num.partitions", "transaction.max.timeout.ms",
        "max.connections", "max.connections.per.ip", "max.connection.creation.rate", "log.cleaner.dedupe.buffer.size",
        "producer.id.expiration.ms", "transaction.partition.verification.enable", "ssl.client.auth", "ssl.keystore.password",
    };

    private ConfigCases() {}

    private static void describeTopic(Session s) {
        String t = Topics.create(s, "t", 1, "retention.ms=86400000", "cleanup.policy=compact, delete").name();
        s.check("all keys, with synonyms", Configs.describe(TOPIC, t).with("includeSynonyms: true"));
        s.check("named keys", Configs.describe(TOPIC, t, "retention.ms", "segment.bytes", "no.such.key"));
        s.check("documentation", Configs.describe(TOPIC, t, "retention.ms").with("includeDocumentation: true"));
        s.check("an empty key list", request(DESCRIBE_CONFIGS,
                "resources: [{resourceType: ?, resourceName: ?, configurationKeys: []}]", TOPIC, t));
        Groups.group(s, "g");
        s.check("offsets topic", Configs.describe(TOPIC, "__consumer_offsets", "cleanup.policy", "segment.bytes", "compression.type"));
    }

    private static void describeBroker(Session s) {
        s.check("own id", Configs.describe(BROKER, "1", COMMON_BROKER_KEYS).with("includeSynonyms: true"));
        s.check("cluster defaults", Configs.describe(BROKER, "", COMMON_BROKER_KEYS));
    }

    private static void describeErrors(Session s) {
        s.check("unknown topic", Configs.describe(TOPIC, s.name("missing")));
        s.check("illegal topic", Configs.describe(TOPIC, "a b"));
        s.check("another broker", Configs.describe(BROKER, "2"));
        s.check("broker id not a number", Configs.describe(BROKER, "one"));
        s.check("unknown type", Configs.describe(99, "x"));
        s.check("no resources", request(DESCRIBE_CONFIGS, "resources: []"));
    }

    private static void replaceTopic(Session s) {
        Topic t = Topics.create(s, "t", 1, "retention.ms=86400000");
        s.check("replace", replace(TOPIC, t.name(), "max.message.bytes=200", "cleanup.policy=compact"));
        s.check("validate only", replace(TOPIC, t.name(), "retention.ms=5").with("validateOnly: true"));
        s.check("unknown key", replace(TOPIC, t.name(), "no.such.key=1"));
        s.check("bad value", replace(TOPIC, t.name(), "retention.ms=soon"));
        s.check("null value", replace(TOPIC, t.name(), "retention.ms"));
        s.check("a key twice", replace(TOPIC, t.name(), "retention.ms=1", "retention.ms=2"));
        s.check("unknown topic", replace(TOPIC, s.name("missing"), "retention.ms=1"));
        s.check("unknown type", replace(99, "x", "retention.ms=1"));
        Topics.settle(s);
        s.check("result", Configs.describe(TOPIC, t.name(), "retention.ms", "max.message.bytes", "cleanup.policy"));
        s.check("in effect", produce(t, 0, Batch.withValueOf(300)));
    }

    private static void operations(Session s) {
        Topic t = Topics.create(s, "t", 1, "retention.ms=86400000");
        Request result = Configs.describe(TOPIC, t.name(), "retention.ms", "cleanup.policy", "compression.type");
        s.check("set", alter(TOPIC, t.name(), SET, "compression.type=gzip"));
        s.check("append to the default", alter(TOPIC, t.name(), APPEND, "cleanup.policy=compact"));
        s.check("append what is there", alter(TOPIC, t.name(), APPEND, "cleanup.policy=compact"));
        s.check("validate only", alter(TOPIC, t.name(), SET, "retention.ms=5").with("validateOnly: true"));
        Topics.settle(s);
        s.check("first result", result);
        append(s, t, 0, Batch.of(1));
        s.check("in effect", fetch(t, 0, 0));
        s.check("subtract", alter(TOPIC, t.name(), SUBTRACT, "cleanup.policy=delete"));
        s.check("delete", alter(TOPIC, t.name(), DELETE, "retention.ms", "segment.ms"));
        Topics.settle(s);
        s.check("second result", result);
    }

    private static void alterErrors(Session s) {
        String t = Topics.create(s, "t", 1).name();
        s.check("unknown key", alter(TOPIC, t, SET, "no.such.key=1"));
        s.check("delete an unknown key", alter(TOPIC, t, DELETE, "no.such.key"));
        s.check("null value", alter(TOPIC, t, SET, "retention.ms"));
        s.check("a key twice", alter(TOPIC, t, SET, "retention.ms=1", "retention.ms=2"));
        s.check("append to a number", alter(TOPIC, t, APPEND, "retention.ms=1"));
        s.check("one good, one bad", alter(TOPIC, t, SET, "retention.ms=1", "segment.ms=x"));
        // On a topic this would make Kafka's controller resign. For its own id, the broker checks first.
        s.check("unknown operation", alter(BROKER, "1", 9, "message.max.bytes=2000000").with("validateOnly: true"));
        s.check("unknown topic", alter(TOPIC, s.name("missing"), SET, "retention.ms=1"));
        s.check("empty topic name", alter(TOPIC, "", SET, "retention.ms=1"));
        s.check("unknown type", alter(99, "x", SET, "retention.ms=1"));
        Map<String, Object> resource = Fields.of("resourceType: ?, resourceName: ?", TOPIC, t);
        s.check("a resource twice", request(INCREMENTAL_ALTER_CONFIGS, "resources: [?, ?]", resource, resource));
        Topics.settle(s);
        s.check("nothing changed", Configs.describe(TOPIC, t, "retention.ms"));
    }

    private static void values(Session s) {
        String t = Topics.create(s, "t", 1).name();
        for (String configs : List.of("retention.ms=-1", "retention.ms=-2", "retention.ms=", "retention.ms= 5 ",
                "retention.bytes=-5", "segment.bytes=1048575", "segment.bytes=1048576", "segment.bytes=2147483648",
                "segment.ms=0", "segment.index.bytes=3", "segment.jitter.ms=-1", "index.interval.bytes=-1",
                "max.message.bytes=0", "max.message.bytes=-1", "min.insync.replicas=0", "flush.messages=0", "flush.ms=-1",
                "delete.retention.ms=-1", "min.cleanable.dirty.ratio=1", "min.cleanable.dirty.ratio=1.1",
                "max.compaction.lag.ms=0", "min.compaction.lag.ms=9;max.compaction.lag.ms=8", "cleanup.policy=",
                "cleanup.policy=Compact", "cleanup.policy=delete,delete", "compression.type=none", "compression.type=GZIP",
                "compression.gzip.level=0", "compression.lz4.level=18", "compression.zstd.level=23", "preallocate=TRUE",
                "preallocate=yes", "message.timestamp.type=createtime", "message.timestamp.after.max.ms=-1",
                "remote.storage.enable=true", "leader.replication.throttled.replicas=*",
                "leader.replication.throttled.replicas=0:1,x", "message.format.version=3.0")) {
            s.check(configs, alter(TOPIC, t, SET, configs.split(";")).with("validateOnly: true"));
        }
    }

    private static void alterBroker(Session s) {
        Topic t = Topics.create(s, "t", 1);
        s.check("a static setting", alter(BROKER, "1", SET, "auto.create.topics.enable=false").with("validateOnly: true"));
        s.check("bad value", alter(BROKER, "", SET, "message.max.bytes=x"));
        s.check("another broker", alter(BROKER, "2", SET, "message.max.bytes=5000"));
        try {
            s.check("cluster default", alter(BROKER, "", SET, "message.max.bytes=5000"));
            s.check("this broker", alter(BROKER, "1", SET, "message.max.bytes=4000"));
            Topics.settle(s);
            s.check("cluster's view", Configs.describe(BROKER, "", "message.max.bytes").with("includeSynonyms: true"));
            s.check("broker's view", Configs.describe(BROKER, "1", "message.max.bytes").with("includeSynonyms: true"));
            s.check("topic's view", Configs.describe(TOPIC, t.name(), "max.message.bytes").with("includeSynonyms: true"));
            s.check("in effect", produce(t, 0, Batch.withValueOf(4500)));
        } finally {
            s.check("reset the cluster", alter(BROKER, "", DELETE, "message.max.bytes"));
            s.check("reset the broker", alter(BROKER, "1", DELETE, "message.max.bytes"));
            Topics.settle(s);
        }
        s.check("no longer in effect", produce(t, 0, Batch.withValueOf(4500)));
    }

    /** Which settings may change, and whether for one broker or for all. */
    private static void brokerValues(Session s) {
        for (String configs : List.of("background.threads=9", "background.threads=0", "num.io.threads=x",
                "log.cleaner.threads=2", "log.cleaner.backoff.ms=20000", "log.cleaner.backoff.ms=-1",
                "log.cleaner.io.max.bytes.per.second=1e6", "producer.id.expiration.ms=90000000",
                "producer.id.expiration.ms=0", "transaction.partition.verification.enable=false",
                "group.consumer.assignment.interval.ms=2000", "group.consumer.session.timeout.ms=50000",
                "max.connections=5000", "max.connection.creation.rate=5000", "max.connections.per.ip=0",
                "max.connections.per.ip=0;max.connections.per.ip.overrides=127.0.0.1:5000",
                "max.connections.per.ip.overrides=127.0.0.1", "listener.name.plaintext.max.connections=5000",
                "sasl.kerberos.min.time.before.relogin=58000", "ssl.cipher.suites=TLS_AES_128_GCM_SHA256",
                "ssl.keystore.password=x", "listener.name.plaintext.ssl.keystore.password=x",
                "listener.name.absent.ssl.keystore.password=x", "ssl.principal.mapping.rules=DEFAULT",
                "replica.alter.log.dirs.io.max.bytes.per.second=1000", "advertised.listeners=PLAINTEXT://localhost:1",
                "queued.max.requests=5", "log.retention.hours=1", "broker.id=1", "no.such.key=1")) {
            s.check("one broker, " + configs, alter(BROKER, "1", SET, configs.split(";")).with("validateOnly: true"));
            s.check("all brokers, " + configs, alter(BROKER, "", SET, configs.split(";")).with("validateOnly: true"));
        }
    }

    /** What the test suites of librdkafka, sarama and kafkajs set, and a listener's own settings. */
    private static void storedForBroker(Session s) {
        String[] configs = {
            "background.threads=9", "sasl.kerberos.min.time.before.relogin=58000", "log.cleaner.backoff.ms=15001",
            "cleanup.policy=delete", "listener.name.plaintext.max.connections=5000",
            "listener.name.plaintext.ssl.keystore.password=x",
        };
        String[] keys = Stream.of(configs).map(config -> config.split("=")[0]).toArray(String[]::new);
        try {
            s.check("set", alter(BROKER, "1", SET, configs));
            Topics.settle(s);
            s.check("result", Configs.describe(BROKER, "1", keys));
        } finally {
            s.check("delete", alter(BROKER, "1", DELETE, keys));
            Topics.settle(s);
        }
    }

    private static void logger(Session s) {
        s.check("root", alter(BROKER_LOGGER, "1", SET, "root=DEBUG").with("validateOnly: true"));
        s.check("unknown level", alter(BROKER_LOGGER, "1", SET, "root=LOUD"));
        s.check("unknown logger", alter(BROKER_LOGGER, "1", SET, "no.such.logger=INFO"));
        s.check("append", alter(BROKER_LOGGER, "1", APPEND, "root=INFO"));
        s.check("another broker", alter(BROKER_LOGGER, "2", SET, "root=INFO"));
        s.check("no broker", alter(BROKER_LOGGER, "", SET, "root=INFO"));
        s.check("not incremental", replace(BROKER_LOGGER, "1", "root=INFO"));
        s.check("describe another broker's", Configs.describe(BROKER_LOGGER, "2"));
    }

    private static void listResources(Session s) {
        Topics.create(s, "t", 1);
        Consumer<JsonNode> own = s.ownEntries("/configResources", "resourceName");
        s.check("no filter", request(LIST_CONFIG_RESOURCES, "").comparing(own));
        if (s.version() >= 1) {
            s.check("topics", request(LIST_CONFIG_RESOURCES, "resourceTypes: [?]", TOPIC).comparing(own));
            s.check("brokers", request(LIST_CONFIG_RESOURCES, "resourceTypes: [?]", BROKER));
            s.check("loggers", request(LIST_CONFIG_RESOURCES, "resourceTypes: [?]", BROKER_LOGGER));
            s.check("unknown type", request(LIST_CONFIG_RESOURCES, "resourceTypes: [?, 99]", TOPIC).comparing(own));
        }
    }
}
