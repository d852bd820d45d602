package differential.cases;

import static differential.fixtures.Configs.GROUP;
import static differential.fixtures.Configs.SET;
import static differential.fixtures.Configs.TOPIC;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_CONFIGS;
import static org.apache.kafka.common.protocol.ApiKeys.INCREMENTAL_ALTER_CONFIGS;

import differential.fixtures.Configs;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Request;
import java.util.List;

/** The settings of a share group, and those of a dead-letter topic. */
final class ShareConfigCases {
    static final List<Case> ALL = List.of(
            Case.of("share-config/validation", INCREMENTAL_ALTER_CONFIGS, ShareConfigCases::validation),
            Case.of("share-config/describe", DESCRIBE_CONFIGS, ShareConfigCases::describe),
            Case.of("share-config/topic", INCREMENTAL_ALTER_CONFIGS, ShareConfigCases::topic));

    /** A group setting, with a value other than its default, and values on both sides of its limits. */
    private record Setting(String key, String good, List<String> tried) {
        Setting(String key, String good, String... tried) {
            this(key, good, List.of(tried));
        }
    }

    private static final List<Setting> SETTINGS = List.of(
            new Setting("share.session.timeout.ms", "50000", "soon", "99", "5000", "5001", "60000", "60001"),
            new Setting("share.heartbeat.interval.ms", "7000", "0", "49", "50", "15000", "15001"),
            new Setting("share.assignment.interval.ms", "500", "-1", "0", "15000", "15001"),
            new Setting("share.record.lock.duration.ms", "20000", "999", "1000", "60000", "60001"),
            new Setting("share.delivery.count.limit", "3", "1", "2", "10", "11"),
            new Setting("share.partition.max.record.locks", "500", "99", "100", "4000", "4001"),
            new Setting("share.auto.offset.reset", "by_duration:PT1H", "earliest", "latest", "EARLIEST", "none", "", "by_duration",
                    "by_duration:", "by_duration:1h", "by_duration:-PT1H", "by_duration:PT0S", "by_duration:P1DT2H3M4.5S", "by_duration:P1M"),
            new Setting("share.isolation.level", "read_committed", "read_uncommitted", "READ_COMMITTED", ""),
            new Setting("share.renew.acknowledge.enable", "false", "TRUE", "maybe"),
            new Setting("errors.deadletterqueue.topic.name", "dlq.jobs", "", "__jobs", "jobs"),
            new Setting("errors.deadletterqueue.copy.record.enable", "true", "maybe"));

    private static final String ENABLE = "errors.deadletterqueue.group.enable";

    private ShareConfigCases() {}

    private static void validation(Session s) {
        for (Setting setting : SETTINGS) {
            for (String value : setting.tried) {
                String entry = setting.key + "=" + value;
                s.check(entry, Configs.alter(GROUP, s.name("g"), SET, entry).with("validateOnly: true"));
            }
        }
        s.check("a broker's key", Configs.alter(GROUP, s.name("g"), SET, "group.share.delivery.count.limit=3"));
    }

    private static void describe(Session s) {
        String g = s.name("g");
        Request all = Configs.describe(GROUP, g, SETTINGS.stream().map(Setting::key).toArray(String[]::new)).with("includeSynonyms: true");
        s.check("defaults", all);
        s.check("set", Configs.alter(GROUP, g, SET, SETTINGS.stream().map(each -> each.key + "=" + each.good).toArray(String[]::new)));
        Topics.settle(s);
        s.check("result", all);
    }

    private static void topic(Session s) {
        String t = Topics.create(s, "t", 1).name();
        s.check("not a boolean", Configs.alter(TOPIC, t, SET, ENABLE + "=maybe"));
        s.check("on a topic without the prefix", Configs.alter(TOPIC, t, SET, ENABLE + "=true"));
        Topics.settle(s);
        s.check("result", Configs.describe(TOPIC, t, ENABLE).with("includeSynonyms: true"));
    }
}
