package differential.access;

import static differential.access.Row.row;
import static differential.fixtures.Acl.onCluster;
import static differential.fixtures.Acl.onGroup;
import static differential.fixtures.Acl.onTopic;
import static differential.wire.Request.request;
import static org.apache.kafka.common.acl.AclOperation.ALTER;
import static org.apache.kafka.common.acl.AclOperation.ALTER_CONFIGS;
import static org.apache.kafka.common.acl.AclOperation.DESCRIBE;
import static org.apache.kafka.common.acl.AclOperation.DESCRIBE_CONFIGS;
import static org.apache.kafka.common.protocol.ApiKeys.INCREMENTAL_ALTER_CONFIGS;
import static org.apache.kafka.common.protocol.ApiKeys.LIST_CONFIG_RESOURCES;

import differential.fixtures.Configs;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;
import org.apache.kafka.common.protocol.ApiKeys;

/** The config APIs, which check each resource according to its type. */
final class ConfigRows {
    static final List<Case> ALL = List.of(
            row(ApiKeys.DESCRIBE_CONFIGS, ConfigRows::describing),
            row(ApiKeys.ALTER_CONFIGS, s -> altering(s, Configs::replace)),
            row(INCREMENTAL_ALTER_CONFIGS, s -> altering(s, (type, name, configs) -> Configs.alter(type, name, Configs.SET, configs))),
            row(LIST_CONFIG_RESOURCES, ConfigRows::listing));

    private interface Change {
        Request of(int type, String name, String... configs);
    }

    private ConfigRows() {}

    private static Row describing(Session s) {
        Topic t = Topics.create(s, "t", 1);
        String missing = s.name("missing");
        Request topic = Configs.describe(Configs.TOPIC, t.name(), "cleanup.policy");
        Request each = Configs.describe(Configs.BROKER, "1", "num.partitions")
                .and(Configs.describe(Configs.GROUP, s.name("g"), "consumer.session.timeout.ms"))
                .and(Configs.describe(Configs.CLIENT_METRICS, s.name("m"), "interval.ms"))
                .and(topic);
        return new Row(topic, onTopic(DESCRIBE_CONFIGS, t))
                .also("Describe instead", topic, onTopic(DESCRIBE, t))
                .also("missing topic, no ACLs", Configs.describe(Configs.TOPIC, missing))
                .also("missing topic, authorized", Configs.describe(Configs.TOPIC, missing), onTopic(DESCRIBE_CONFIGS, missing))
                .also("each type, only the topic", each, onTopic(DESCRIBE_CONFIGS, t))
                .also("each type, only the group", each, onGroup(DESCRIBE_CONFIGS, s.name("g")))
                .also("each type, only the cluster", each, onCluster(DESCRIBE_CONFIGS))
                .also("another broker, no ACLs", Configs.describe(Configs.BROKER, "2"));
    }

    /** The broker's settings are only validated, since other cases depend on them. */
    private static Row altering(Session s, Change change) {
        Topic t = Topics.create(s, "t", 1);
        String missing = s.name("missing");
        Request topic = change.of(Configs.TOPIC, t.name(), "retention.ms=86400000");
        Request each = change.of(Configs.BROKER, "1", "message.max.bytes=2000000")
                .and(change.of(Configs.GROUP, s.name("g"), "consumer.session.timeout.ms=50000"))
                .and(change.of(Configs.CLIENT_METRICS, s.name("m"), "interval.ms=1000"))
                .and(topic)
                .with("validateOnly: true");
        return new Row(topic, onTopic(ALTER_CONFIGS, t))
                .also("Alter instead", topic, onTopic(ALTER, t))
                .also("bad value, no ACLs", change.of(Configs.TOPIC, t.name(), "retention.ms=soon"))
                .also("missing topic, no ACLs", change.of(Configs.TOPIC, missing, "retention.ms=1"))
                .also("missing topic, authorized", change.of(Configs.TOPIC, missing, "retention.ms=1"), onTopic(ALTER_CONFIGS, missing))
                .also("each type, only the topic", each, onTopic(ALTER_CONFIGS, t))
                .also("each type, only the group", each, onGroup(ALTER_CONFIGS, s.name("g")))
                .also("each type, only the cluster", each, onCluster(ALTER_CONFIGS));
    }

    private static Row listing(Session s) {
        Topic t = Topics.create(s, "t", 1);
        Request list = request(LIST_CONFIG_RESOURCES, "resourceTypes: [?]", Configs.TOPIC)
                .comparing(s.ownEntries("/configResources", "resourceName"));
        return new Row(list, onCluster(DESCRIBE_CONFIGS)).also("only the topic", list, onTopic(DESCRIBE_CONFIGS, t));
    }
}
