//! Tests of how settings are read, layered and validated, and that `docs/settings.md` matches the tables.

use std::fmt::Write;

use super::*;

pub(super) fn from_file(text: &[u8]) -> ConfigInput {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut input = ConfigInput::default();
    std::fs::write(file.path(), text).unwrap();
    input.read_file(file.path()).unwrap();
    input
}

fn values(pairs: &[(&str, &str)]) -> ConfigValues {
    pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let clean = "num.partitions=3\nlog.cleanup.policy=compact,delete\nauto.create.topics.enable=false\n";
    let utf16 = [0xfeff].into_iter().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let variants = [
        utf16,
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into_bytes(),
        b"# caf\xe9\n  num.partitions : 3  \n! old\nlog.cleanup.policy compact, \\\n   delete\nauto.create.topics.enable=FALSE".to_vec(),
        format!("num.partitions=1\n{}", clean.replace("=3", "=\\u0033")).into_bytes(),
    ];
    let expected = from_file(clean.as_bytes()).check().unwrap().values;
    assert_eq!(expected.len(), 3);
    variants.iter().for_each(|text: &Vec<u8>| assert_eq!(from_file(text).check().unwrap().values, expected));
}

#[test]
fn only_a_backslash_at_the_very_end_continues_a_line() {
    let config = from_file(b"broker.rack=a\\ \nnum.partitions=3\ncluster.id=b\\\n  c\n").check().unwrap();
    assert_eq!(config.values, values(&[("broker.rack", "a"), ("num.partitions", "3"), ("cluster.id", "bc")]));
}

#[test]
fn kafkas_class_names_choose_the_assignors() {
    let package = "org.apache.kafka.coordinator.group.assignor";
    let config = Config::with(&[("group.consumer.assignors", &format!("{package}.RangeAssignor, uniform"))]);
    assert_eq!(config.broker.assignors, ["range", "uniform"]);
    assert!(from_file(b"group.consumer.assignors=uniform,com.example.Assignor").check().is_err());
}

#[test]
fn the_defaults_that_depend_on_the_cluster_are_described_as_they_are_in_force() {
    let described = |factor, settings: &[_]| {
        let min_isr = |factor| if factor >= 3 { 2 } else { 1 };
        let all = Config::with(settings).layers().describe_broker(ReplicationDefaults { factor, min_isr });
        [
            "default.replication.factor",
            "offsets.topic.replication.factor",
            "transaction.state.log.replication.factor",
            "min.insync.replicas",
            "transaction.state.log.min.isr",
        ]
        .map(|name| all.iter().find(|it| it.name == name).unwrap().value.clone().unwrap())
    };
    assert_eq!(described(1, &[]), ["1"; 5]);
    assert_eq!(described(3, &[]), ["3", "3", "3", "2", "2"]);
    assert_eq!(described(3, &[("min.insync.replicas", "3")]), ["3"; 5]);
    assert_eq!(described(3, &[("transaction.state.log.replication.factor", "1")]), ["3", "3", "1", "2", "1"]);
}

#[test]
fn debeziums_variables_count_only_in_a_container() {
    let variables = [
        ("NODE_ID", "2"),
        ("NODE_ROLE", "controller"),
        ("KAFKA_CONTROLLER_QUORUM_VOTERS", "1@a:9093,2@b:9093"),
        ("OTTLA_IN_CONTAINER", "true"),
    ];
    let config = from_variables(&variables).unwrap();
    assert_eq!((config.broker.node_id.0, config.cluster.is_broker), (2, false));
    assert_eq!(config.values["listeners"], "CONTROLLER://:9093");
    assert!(from_variables(&variables[..2]).unwrap().values.is_empty());
}

#[test]
fn later_sources_win() {
    let mut input = from_file(b"broker.id=5\nnum.partitions=2\nlog.segment.bytes=2000000\n");
    input.read_environment(
        [("OTTLA_NUM_PARTITIONS", "3"), ("OTTLA_LOG_SEGMENT_BYTES", "3000000")]
            .map(|(k, v)| (k.into(), v.into()))
            .into_iter(),
    );
    input.set("log.segment.bytes", "4000000", "--set");
    let config = input.check().unwrap();
    assert_eq!((config.broker.node_id.0, config.broker.num_partitions), (5, 3));
    assert_eq!(config.layers().topic(&ConfigValues::new()).segment_bytes, 4_000_000);
}

#[test]
fn an_unknown_name_warns_in_a_file_and_fails_as_a_flag() {
    let mut input = from_file(b"num.io.threads=8\nnum.partition=3\n");
    let config = input.check().unwrap();
    assert_eq!(config.ignored, ["num.io.threads"]);
    assert!(
        matches!(&config.warnings[..], [it] if it.contains("line 2") && it.ends_with("the nearest is num.partitions"))
    );
    input.set("log.retention.m", "1", "--set");
    assert!(input.check().unwrap_err().to_string().ends_with("the nearest is log.retention.ms"));
}

#[test]
fn what_cannot_be_honoured_stops_the_start() {
    for line in [
        "listeners=SSL://:9093",
        "listeners=INTERNAL://:9093\nlistener.security.protocol.map=INTERNAL:SASL_PLAINTEXT",
        "authorizer.class.name=com.example.Authorizer",
        "controller.quorum.voters=1@a:9093,2@b:9093",
        "offsets.topic.replication.factor=3",
        "process.roles=broker",
        "log.dirs=,",
        "log.durability=never",
    ] {
        assert!(from_file(line.as_bytes()).check().is_err(), "{line}");
    }
}

#[test]
fn cluster_settings_that_cannot_work_name_the_remedy() {
    let node = "listeners=PLAINTEXT://:9092,CONTROLLER://:9093\ncontroller.listener.names=CONTROLLER\n";
    for (line, remedy) in [
        ("controller.quorum.voters=a:9093", "ID@HOST:PORT"),
        ("controller.quorum.voters=1@a:9093,1@b:9093", "repeats"),
        ("controller.quorum.voters=1@a:9093,2@0.0.0.0:9093", "can reach"),
        ("controller.quorum.bootstrap.servers=a", "HOST:PORT"),
        ("process.roles=", "must name"),
        ("process.roles=controller", "remove \"PLAINTEXT\""),
        ("process.roles=broker", "remove the controller's listener"),
        ("inter.broker.listener.name=INTERNAL", "add that name"),
        ("listener.security.protocol.map=CONTROLLER:SSL", "set ssl.keystore.location"),
        ("broker.session.timeout.ms=2000", "must be below"),
    ] {
        let error = from_file(format!("{node}{line}").as_bytes()).check().unwrap_err().to_string();
        assert!(error.contains(remedy), "{line}: {error}");
    }

    let config =
        from_file(format!("{node}controller.quorum.voters=1@a:9093, 2@b:9093").as_bytes()).check().unwrap();
    let address = config.cluster.address_of(config.broker.node_id, &config.listeners[0]);
    assert_eq!((address.to_string(), config.broker.initial_rebalance_delay.as_secs()), ("a:9092".into(), 3));
}

#[test]
fn a_topic_falls_back_through_the_layers_and_units() {
    let config = Config::with(&[
        ("log.retention.hours", "2"),
        ("log.roll.hours", "1"),
        ("log.roll.ms", "5"),
        ("message.max.bytes", "1"),
    ]);
    let broker = values(&[("message.max.bytes", "3")]);
    let all_brokers = values(&[("message.max.bytes", "2")]);
    let layers = ConfigLayers { broker: &broker, all_brokers: &all_brokers, static_config: &config };
    let topic = layers.topic(&ConfigValues::new());
    assert_eq!((topic.retention_ms, topic.segment_ms, topic.max_message_bytes), (7_200_000, 5, 3));

    let described = layers.describe_topic(&values(&[("max.message.bytes", "4")]), 1);
    let synonyms = &described.iter().find(|it| it.setting.name == "max.message.bytes").unwrap().synonyms;
    let sources: Vec<_> = synonyms.iter().map(|it| (&*it.value, it.source as i8)).collect();
    assert_eq!(sources, [("4", 1), ("3", 2), ("2", 3), ("1", 4), ("1048588", 5)]);
    assert_eq!(
        Config::with(&[("log.retention.hours", "-1")]).layers().topic(&ConfigValues::new()).retention_ms,
        -1
    );
}

#[test]
fn every_value_that_a_setting_allows_fits_its_field() {
    for setting in BrokerConfig::all_settings() {
        let edges = match setting.kind {
            ConfigType::Short(min) => vec![min, i16::MAX.into()],
            ConfigType::Int(min, max) => vec![min, max],
            ConfigType::Long(min) => vec![min, i64::MAX],
            _ => continue,
        };
        for edge in edges {
            let mut input = ConfigInput::default();
            input.set(setting.name, &edge.to_string(), "a test");
            // Settings may conflict with each other, but none may be refused for itself or panic.
            assert!(
                input.check().err().is_none_or(|error| !error.to_string().contains("(a test)")),
                "{}",
                setting.name
            );
        }
    }
}

#[test]
fn the_documented_settings_are_the_tables() {
    let mut text = String::new();
    let cell = |value: Option<&str>| {
        value
            .filter(|it| !it.is_empty())
            .map(|it| format!("`{}`", it.replace("9223372036854775807", "max")))
            .unwrap_or_default()
    };
    for (title, table) in [
        ("Broker", BrokerConfig::SETTINGS),
        ("Listener", SecuritySettings::SETTINGS),
        ("Tiered storage", RemoteConfig::SETTINGS),
        ("Topic", TopicConfig::SETTINGS),
        ("Group", GroupConfig::SETTINGS),
        ("Client metrics subscription", SubscriptionConfig::SETTINGS),
    ] {
        let is_for_brokers = ["Broker", "Listener", "Tiered storage"].contains(&title);
        let column = if is_for_brokers { " Dynamic |" } else { " Broker's default |" };
        write!(text, "\n## {title} settings\n\n| Name |{column} Default | Meaning |\n|---|---|---|---|\n")
            .unwrap();
        for setting in table {
            let second = if is_for_brokers {
                dynamic::update_mode(setting.name).into()
            } else {
                cell(setting.fallback)
            };
            writeln!(
                text,
                "| `{}` | {second} | {} | {} |",
                setting.name,
                cell(setting.default),
                setting.help()
            )
            .unwrap();
        }
    }
    crate::testing::check_generated("docs/settings.md", &text);
}

pub(super) fn from_variables(variables: &[(&str, &str)]) -> Result<Config, String> {
    let mut input = ConfigInput::default();
    input.read_environment(variables.iter().map(|(name, value)| (name.to_string(), value.to_string())));
    input.check().map_err(|error| error.to_string())
}

#[test]
fn each_images_variables_are_read_by_rank_and_others_do_no_harm() {
    let config = from_variables(&[
        ("OTTLA_NUM_PARTITIONS", "3"),
        ("KAFKA_CFG_NUM_PARTITIONS", "2"),
        ("KAFKA_CFG_NODE_ID", "7"),
        ("KAFKA_BROKER_ID", "5"),
        ("KAFKA_AUTO_CREATE_TOPICS_ENABLE", "FALSE "),
        ("KAFKA_LOG_RETENTION_MS", ""),
        ("CLUSTER_ID", "abc"),
        ("KAFKA_CONFLUENT_A__B___C", "x"),
        ("KAFKA_HEAP_OPTS", "-Xmx1G"),
        ("KAFKA_JMX_PORT", "9101"),
        ("KAFKA_LOG4J_LOGGERS", "kafka=INFO"),
        ("KAFKA_ENABLE_KRAFT", "yes"),
        ("KAFKA_PORT", "tcp://10.0.0.1:9092"),
        ("KAFKA_PORT_9092_TCP_ADDR", "10.0.0.1"),
        ("KAFKA_UI_SERVICE_PORT_HTTP", "80"),
        ("OTTLA_SERVICE_HOST", "10.0.0.1"),
    ])
    .unwrap();
    let expected = [
        ("num.partitions", "3"),
        ("node.id", "7"),
        ("auto.create.topics.enable", "false"),
        ("cluster.id", "abc"),
    ];
    assert_eq!((config.values, config.warnings), (values(&expected), vec![]));
    assert_eq!(config.ignored, ["confluent.a_b-c"]);
}

#[test]
fn references_are_resolved_in_any_setting_and_their_values_are_not_shown() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().to_str().unwrap();
    std::fs::write(directory.path().join("rack"), "secret-rack\n").unwrap();
    std::fs::write(directory.path().join("values"), "count=7\nbad=secret-count\n").unwrap();
    let check = |line: &str| {
        let mut input = from_file(line.replace("PATH", path).as_bytes());
        input.read_environment([("DATA".to_owned(), "/secret-data".to_owned())].into_iter());
        input.check().map_err(|error| error.to_string())
    };
    let config = check(
        "log.dirs=${env:DATA}/a\nbroker.rack=${dir:PATH:rack}\nnum.partitions=${file:PATH/values:count}",
    )
    .unwrap();
    let resolved = ["log.dirs", "broker.rack", "num.partitions"].map(|name| &*config.values[name]);
    assert_eq!(resolved, ["/secret-data/a", "secret-rack", "7"]);
    for (line, cause) in [
        ("log.dirs=${env:MISSING}", "is not set"),
        ("log.dirs=${vault:path:key}", "cannot be run"),
        ("config.providers=mine\nconfig.providers.mine.class=com.example.Vault", "cannot be run"),
        ("num.partitions=${file:PATH/values:bad}", "num.partitions"),
        ("broker.rack=${dir:PATH:../rack}", "directly in"),
    ] {
        let why = check(line).unwrap_err();
        assert!(why.contains(cause) && !why.contains("secret"), "{why}");
    }
}

#[test]
fn a_bad_value_names_its_variable() {
    for (variable, value, allowed) in [
        ("KAFKA_NUM_PARTITIONS", "many", "num.partitions must be an integer"),
        ("KAFKA_CFG_LISTENERS", "localhost:9092", "NAME://HOST:PORT"),
        ("KAFKA_CREATE_TOPICS", "a:0", "NAME[:PARTITIONS"),
        ("KAFKA_CREATE_TOPICS", "a:1:3", "one replica"),
        ("KAFKA_CONTROLLER_QUORUM_VOTERS", "kafka:9093", "ID@HOST:PORT"),
        ("KAFKA_CREATE_TOPICS", "a.b,a_b", "repeats a name"),
        ("KAFKA_ADVERTISED_LISTENERS", "PLAINTEXT://0.0.0.0:9092", "a host that they can reach"),
        ("KAFKA_LISTENERS", "TLS://:9092", "no known protocol"),
        ("KAFKA_LISTENERS", "PLAINTEXT://:9092,B://b:9092", "share port 9092"),
        ("KAFKA_ADVERTISED_PORT", "many", "HOST:PORT"),
        ("CLUSTER_ID", "a b", "up to 63 letters"),
    ] {
        let why = from_variables(&[(variable, value)]).unwrap_err();
        assert!(why.contains(variable) && why.contains(allowed), "{why}");
    }
}

#[test]
fn a_zookeeper_era_broker_starts_alone_unless_there_is_a_sign_of_others() {
    let with = |name, value| from_variables(&[("KAFKA_ZOOKEEPER_CONNECT", "zookeeper:2181"), (name, value)]);
    for id in ["-1", "0", "1", "1001"] {
        assert!(with("KAFKA_BROKER_ID", id).unwrap().warnings[0].contains("runs on its own"));
    }
    assert!(
        with("KAFKA_BROKER_ID", "1002").is_err() && with("KAFKA_CFG_ZOOKEEPER_CONNECT", "a:1,b:1").is_err()
    );
    for name in
        ["KAFKA_BROKER_ID", "KAFKA_MIN_INSYNC_REPLICAS", "KAFKA_CONFLUENT_LICENSE_TOPIC_REPLICATION_FACTOR"]
    {
        assert!(with(name, "2").unwrap_err().contains("controller.quorum.voters=1@"), "{name}");
    }
}

#[test]
fn a_container_derives_its_listeners() {
    let listeners = |variables: &[_]| {
        let config = from_variables(&[variables, &[("OTTLA_IN_CONTAINER", "true")]].concat()).unwrap();
        assert!(config.http.is_wildcard());
        config.values["listeners"].clone()
    };
    let quorum =
        [("KAFKA_CONTROLLER_LISTENER_NAMES", "C"), ("KAFKA_CONTROLLER_QUORUM_VOTERS", "1@a:1,11@b:2")];
    let advertised = [
        ("KAFKA_ADVERTISED_LISTENERS", "PLAINTEXT://a:29092,HOST://localhost:9092"),
        ("KAFKA_LISTENER_SECURITY_PROTOCOL_MAP", "HOST:PLAINTEXT"),
    ];
    assert_eq!(listeners(&[]), "PLAINTEXT://:9092");
    assert_eq!(listeners(&[quorum, advertised].concat()), "PLAINTEXT://:29092,HOST://:9092,C://:1");
    assert_eq!(listeners(&[&quorum[..], &[("KAFKA_PROCESS_ROLES", "controller")]].concat()), "C://:1");
    assert_eq!(listeners(&[("KAFKA_LISTENERS", "PLAINTEXT://a:1")]), "PLAINTEXT://a:1");
}

#[test]
fn the_address_settings_from_before_listeners_still_hold() {
    let old = [("KAFKA_ADVERTISED_HOST_NAME", "broker"), ("KAFKA_ADVERTISED_PORT", "1"), ("KAFKA_PORT", "2")];
    let config = from_variables(&old).unwrap();
    let expected =
        [("listeners", "PLAINTEXT://127.0.0.1:2"), ("advertised.listeners", "PLAINTEXT://broker:1")];
    assert_eq!((config.values, config.ignored), (values(&expected), vec![]));
    let newer = from_variables(&[old[2], ("KAFKA_LISTENERS", "PLAINTEXT://:3")]).unwrap();
    assert_eq!((newer.listeners[0].bind.port, newer.ignored), (3, vec!["port".into()]));
}
