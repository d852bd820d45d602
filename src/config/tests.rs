use std::fmt::Write;

use super::*;

fn from_file(text: &[u8]) -> Input {
    let (file, mut input) = (tempfile::NamedTempFile::new().unwrap(), Input::default());
    std::fs::write(file.path(), text).unwrap();
    input.read_file(file.path()).unwrap();
    input
}

fn values(pairs: &[(&str, &str)]) -> Values {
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
    assert_eq!(config.layers().topic(&Values::new()).segment_bytes, 4_000_000);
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
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "controller.quorum.voters=1@a:9093,2@b:9093",
        "offsets.topic.replication.factor=3",
        "security.inter.broker.protocol=SASL_SSL",
        "ssl.client.auth=required",
        "process.roles=broker",
        "log.dirs=/a,/b",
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
        ("listener.security.protocol.map=CONTROLLER:SSL", "only PLAINTEXT"),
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
    let (broker, all_brokers) =
        (values(&[("message.max.bytes", "3")]), values(&[("message.max.bytes", "2")]));
    let layers = Layers { broker: &broker, all_brokers: &all_brokers, start: &config };
    let topic = layers.topic(&Values::new());
    assert_eq!((topic.retention_ms, topic.segment_ms, topic.max_message_bytes), (7_200_000, 5, 3));

    let described = layers.describe_topic(&values(&[("max.message.bytes", "4")]), 1);
    let synonyms = &described.iter().find(|it| it.setting.name == "max.message.bytes").unwrap().synonyms;
    let sources: Vec<_> = synonyms.iter().map(|it| (&*it.value, it.source as i8)).collect();
    assert_eq!(sources, [("4", 1), ("3", 2), ("2", 3), ("1", 4), ("1048588", 5)]);
    assert_eq!(
        Config::with(&[("log.retention.hours", "-1")]).layers().topic(&Values::new()).retention_ms,
        -1
    );
}

#[test]
fn every_value_that_a_setting_allows_fits_its_field() {
    for setting in BrokerConfig::all_settings() {
        let edges = match setting.kind {
            Kind::Short(min) => vec![min, i16::MAX.into()],
            Kind::Int(min, max) => vec![min, max],
            Kind::Long(min) => vec![min, i64::MAX],
            _ => continue,
        };
        for edge in edges {
            let mut input = Input::default();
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
        ("Topic", TopicConfig::SETTINGS),
        ("Group", GroupConfig::SETTINGS),
    ] {
        let (column, rule) = if title == "Broker" { ("", "") } else { (" Broker's default |", "---|") };
        write!(text, "\n## {title} settings\n\n| Name |{column} Default | Meaning |\n|---|{rule}---|---|\n")
            .unwrap();
        for setting in table {
            let fallback =
                if column.is_empty() { String::new() } else { format!(" {} |", cell(setting.fallback)) };
            writeln!(
                text,
                "| `{}` |{fallback} {} | {} |",
                setting.name,
                cell(setting.default),
                setting.help()
            )
            .unwrap();
        }
    }
    crate::testing::check_generated("docs/settings.md", &text);
}
