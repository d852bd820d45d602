package differential.cases;

import static differential.fixtures.Configs.APPEND;
import static differential.fixtures.Configs.BROKER;
import static differential.fixtures.Configs.DELETE;
import static differential.fixtures.Configs.SET;
import static differential.fixtures.Configs.TOPIC;
import static differential.fixtures.Configs.alter;
import static differential.fixtures.Configs.replace;
import static differential.wire.Answers.without;
import static org.apache.kafka.common.protocol.ApiKeys.ALTER_CONFIGS;
import static org.apache.kafka.common.protocol.ApiKeys.CREATE_TOPICS;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_CONFIGS;
import static org.apache.kafka.common.protocol.ApiKeys.INCREMENTAL_ALTER_CONFIGS;

import differential.fixtures.Configs;
import differential.fixtures.Tiers;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Request;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;

/** Which settings of tiered storage a topic and a broker accept, and in which combinations. */
final class TieredConfigCases {
    private static final List<Case> EITHER = List.of(
            Case.of("tiered-config/create", CREATE_TOPICS, TieredConfigCases::create).since(7),
            Case.of("tiered-config/alter", INCREMENTAL_ALTER_CONFIGS, TieredConfigCases::alterUntiered).since(1));
    /** For brokers without tiered storage. */
    static final List<Case> SYSTEM_OFF = Stream.concat(EITHER.stream(), Stream.of(
            Case.of("tiered-config/unused-defaults", INCREMENTAL_ALTER_CONFIGS, TieredConfigCases::brokerDefaults).since(1))).toList();
    static final List<Case> SYSTEM_ON = Stream.concat(EITHER.stream(), Stream.of(
            Case.of("tiered-config/broker-defaults", INCREMENTAL_ALTER_CONFIGS, TieredConfigCases::brokerDefaults).since(1),
            Case.of("tiered-config/alter-tiered", INCREMENTAL_ALTER_CONFIGS, TieredConfigCases::alterTiered),
            Case.of("tiered-config/replace", ALTER_CONFIGS, TieredConfigCases::replaceTiered),
            Case.of("tiered-config/describe", DESCRIBE_CONFIGS, TieredConfigCases::describeTiered),
            Case.of("tiered-config/broker", INCREMENTAL_ALTER_CONFIGS, TieredConfigCases::broker).since(1))).toList();

    private static final String ON = "remote.storage.enable=true";
    private static final String OFF = "remote.storage.enable=false";
    private static final String DELETE_ON_DISABLE = "remote.log.delete.on.disable=true";

    private TieredConfigCases() {}

    /** Settings to try with tiering on and off, joined by semicolons. */
    private static List<String> combinations() {
        List<String> all = new ArrayList<>(List.of("cleanup.policy=delete", "cleanup.policy=", "cleanup.policy=compact",
                "cleanup.policy=compact,delete", "remote.log.copy.disable=true", "remote.log.copy.disable=maybe",
                DELETE_ON_DISABLE, "local.retention.ms=604800001", "local.retention.bytes=-1"));
        for (String unit : List.of("ms", "bytes")) {
            Stream.of("local.retention.#=-3", "remote.copy.lag.#=-2",
                            "retention.#=100;local.retention.#=-2", "retention.#=100;local.retention.#=-1",
                            "retention.#=100;local.retention.#=0", "retention.#=100;local.retention.#=100",
                            "retention.#=100;local.retention.#=101", "retention.#=0;local.retention.#=1",
                            "retention.#=-1;local.retention.#=-1", "retention.#=-1;local.retention.#=100",
                            "retention.#=100;remote.copy.lag.#=-1", "retention.#=100;remote.copy.lag.#=0",
                            "retention.#=100;remote.copy.lag.#=100", "retention.#=100;remote.copy.lag.#=101",
                            "retention.#=100;local.retention.#=50;remote.copy.lag.#=51", "retention.#=-1;remote.copy.lag.#=101",
                            "remote.log.copy.disable=true;retention.#=100;local.retention.#=100",
                            "remote.log.copy.disable=true;retention.#=100;local.retention.#=99",
                            "remote.log.copy.disable=true;retention.#=-1;local.retention.#=100")
                    .forEach(configs -> all.add(configs.replace("#", unit)));
        }
        return Stream.of(ON, OFF).flatMap(enable -> all.stream().map(configs -> enable + ";" + configs)).toList();
    }

    private static void create(Session s) {
        for (String configs : combinations()) {
            Request create = Topics.createTopics(List.of(Topics.newTopic(s.name("t"), 1, configs.split(";"))));
            s.check(configs, create.with("validateOnly: true").comparing(without("configs", "topicId")));
        }
    }

    private static void alterUntiered(Session s) {
        String t = Topics.create(s, "t", 1).name();
        combinations().forEach(configs -> s.check(configs, validate(TOPIC, t, configs)));
        String compacted = Topics.create(s, "compacted", 1, "cleanup.policy=compact").name();
        s.check("a compacted topic", validate(TOPIC, compacted, ON));
        s.check("a compacted topic that stops compacting", validate(TOPIC, compacted, ON + ";cleanup.policy=delete"));
    }

    /** A change is judged together with the settings that the topic already has. */
    private static void alterTiered(Session s) {
        String t = Tiers.create(s, "t", "retention.ms=1000", "local.retention.ms=100", "remote.copy.lag.ms=50").name();
        for (String configs : List.of("retention.ms=100", "retention.ms=99", "local.retention.ms=49", "cleanup.policy=compact",
                "remote.log.copy.disable=true", "remote.log.copy.disable=true;local.retention.ms=-2",
                OFF, OFF + ";remote.log.copy.disable=true", OFF + ";" + DELETE_ON_DISABLE,
                OFF + ";" + DELETE_ON_DISABLE + ";cleanup.policy=compact")) {
            s.check(configs, validate(TOPIC, t, configs));
        }
        s.check("append compact", alter(TOPIC, t, APPEND, "cleanup.policy=compact"));
        s.check("delete the switch", alter(TOPIC, t, DELETE, "remote.storage.enable"));
        s.check("consent beforehand", alter(TOPIC, t, SET, DELETE_ON_DISABLE));
        s.check("delete the switch after consent", alter(TOPIC, t, DELETE, "remote.storage.enable"));
        s.check("withdraw the consent", alter(TOPIC, t, DELETE, "remote.log.delete.on.disable"));
        s.check("on again", alter(TOPIC, t, SET, ON));
    }

    private static void replaceTiered(Session s) {
        String t = Tiers.create(s, "t").name();
        s.check("keeps the switch", replace(TOPIC, t, ON, "local.retention.ms=100"));
        s.check("leaves the switch out", replace(TOPIC, t, "retention.ms=100"));
        s.check("leaves the switch out, with consent", replace(TOPIC, t, DELETE_ON_DISABLE));
        s.check("on again, but compacted", replace(TOPIC, t, ON, "cleanup.policy=compact"));
    }

    private static void describeTiered(Session s) {
        String t = Tiers.create(s, "t", "local.retention.ms=100", "remote.copy.lag.bytes=5").name();
        s.check("topic", Configs.describe(TOPIC, t, "remote.storage.enable", "local.retention.ms", "local.retention.bytes",
                "remote.copy.lag.ms", "remote.copy.lag.bytes", "remote.log.copy.disable", "remote.log.delete.on.disable")
                .with("includeSynonyms: true"));
        s.check("broker", Configs.describe(BROKER, "1", "remote.log.storage.system.enable", "remote.log.manager.task.interval.ms",
                "remote.fetch.max.wait.ms", "remote.list.offsets.request.timeout.ms", "remote.log.reader.threads",
                "remote.log.manager.copier.thread.pool.size", "remote.log.manager.copy.max.bytes.per.second",
                "remote.log.manager.fetch.max.bytes.per.second", "follower.fetch.last.tiered.offset.enable",
                "log.local.retention.ms", "log.local.retention.bytes", "log.remote.copy.lag.ms", "log.remote.copy.lag.bytes"));
    }

    private static void brokerDefaults(Session s) {
        for (String unit : List.of("ms", "bytes")) {
            Stream.of("log.local.retention.#=-3", "log.remote.copy.lag.#=-2",
                            "log.retention.#=100;log.local.retention.#=100", "log.retention.#=100;log.local.retention.#=101",
                            "log.retention.#=100;log.local.retention.#=-1", "log.retention.#=-1;log.local.retention.#=-1",
                            "log.retention.#=100;log.remote.copy.lag.#=100", "log.retention.#=100;log.remote.copy.lag.#=101")
                    .forEach(configs -> checkBothScopes(s, configs.replace("#", unit)));
        }
    }

    private static void broker(Session s) {
        for (String configs : List.of("remote.log.storage.system.enable=false", "remote.log.manager.task.interval.ms=1000",
                "remote.fetch.max.wait.ms=1", "remote.fetch.max.wait.ms=0",
                "remote.list.offsets.request.timeout.ms=1", "remote.list.offsets.request.timeout.ms=0",
                "remote.log.reader.threads=12", "remote.log.reader.threads=0",
                "remote.log.manager.copier.thread.pool.size=12", "remote.log.manager.copier.thread.pool.size=0",
                "remote.log.manager.copy.max.bytes.per.second=1", "remote.log.manager.copy.max.bytes.per.second=0",
                "remote.log.manager.fetch.max.bytes.per.second=1", "remote.log.manager.fetch.max.bytes.per.second=0",
                "follower.fetch.last.tiered.offset.enable=true")) {
            checkBothScopes(s, configs);
        }
    }

    private static void checkBothScopes(Session s, String configs) {
        s.check("one broker, " + configs, validate(BROKER, "1", configs));
        s.check("all brokers, " + configs, validate(BROKER, "", configs));
    }

    private static Request validate(int type, String name, String configs) {
        return alter(type, name, SET, configs.split(";")).with("validateOnly: true");
    }
}
