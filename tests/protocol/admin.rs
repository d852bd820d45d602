//! Tests Metadata, the creation and deletion of topics, the config APIs and UpdateFeatures.

use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::*;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;

use super::*;

fn metadata_request_for(name: &str, create: bool) -> MetadataRequest {
    let topics = vec![MetadataRequestTopic::default().with_name(Some(text(name)))];
    MetadataRequest::default().with_topics(Some(topics)).with_allow_auto_topic_creation(create)
}

impl Connection {
    /// Sends DescribeConfigs. Returns each setting as `name=value@source`, or the error code.
    pub fn describe_configs(
        &mut self,
        kind: i8,
        name: &str,
        keys: Option<Vec<&str>>,
    ) -> Result<Vec<String>, i16> {
        let keys = keys.map(|keys| keys.into_iter().map(text).collect());
        let resource = DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(text(name))
            .with_configuration_keys(keys);
        let result =
            self.call(4, &DescribeConfigsRequest::default().with_resources(vec![resource])).results.remove(0);
        let configs = result
            .configs
            .iter()
            .map(|it| format!("{}={}@{}", it.name, it.value.as_deref().unwrap_or("null"), it.config_source));
        if result.error_code == 0 { Ok(configs.collect()) } else { Err(result.error_code) }
    }

    /// Sets one config with IncrementalAlterConfigs, and returns the error code. `kind` is the resource type:
    /// 2 for a topic, 4 for a broker and 32 for a group.
    pub fn set_config(&mut self, kind: i8, name: &str, key: &str, value: &str) -> i16 {
        let config = AlterableConfig::default().with_name(text(key)).with_value(Some(text(value)));
        let resource = AlterConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(text(name))
            .with_configs(vec![config]);
        self.call(1, &IncrementalAlterConfigsRequest::default().with_resources(vec![resource])).responses[0]
            .error_code
    }
}

#[test]
fn a_created_topic_is_visible_at_once_and_null_and_empty_lists_differ() {
    let (_broker, mut connection) = with_topic(&[]);
    let mut count = |version, topics| {
        connection.call(version, &MetadataRequest::default().with_topics(topics)).topics.len()
    };
    assert_eq!([count(0, Some(Vec::new())), count(1, Some(Vec::new())), count(1, None)], [1, 0, 1]);
    let response = connection.call(10, &metadata_request_for(TOPIC, false));
    assert_eq!(
        (response.controller_id, response.topics[0].partitions[2].leader_id),
        (response.brokers[0].node_id, response.brokers[0].node_id)
    );
    assert_eq!(
        [response.cluster_authorized_operations, response.topics[0].topic_authorized_operations],
        [i32::MIN; 2]
    );
}

#[test]
fn a_topic_is_auto_created_only_if_both_sides_allow_it() {
    for (enabled, requested, code) in [("true", true, 0), ("true", false, 3), ("false", true, 3)] {
        let (_broker, mut connection) = start(&[("auto.create.topics.enable", enabled)]);
        // The request that creates a topic reports it as unknown, and only the next one describes it.
        assert_eq!(
            [TOPIC, TOPIC, "../x"]
                .map(|name| connection.call(12, &metadata_request_for(name, requested)).topics[0].error_code),
            [3, code, 17]
        );
    }
}

#[test]
fn creation_refuses_what_kafka_refuses() {
    let (_broker, mut connection) = start(&[]);
    let placed =
        |broker: i32| vec![CreatableReplicaAssignment::default().with_broker_ids(vec![broker.into()])];
    let cases = [
        (topic("a_b", -1, &[]), 0),
        (topic("a_b", 1, &[]), 36),
        (topic("a.b", 1, &[]), 17),
        (topic("..", 1, &[]), 17),
        (topic(&"x".repeat(250), 1, &[]), 17),
        (topic("t", 0, &[]), 37),
        (topic("t", 1, &[]).with_replication_factor(2), 38),
        (topic("t", -1, &[]).with_assignments(placed(2)), 39),
        (topic("t", 1, &[]).with_assignments(placed(1)), 42),
        (topic("t", 1, &[("retention.m", "1")]), 40),
        (topic("t", 1, &[("remote.storage.enable", "true")]), 40),
        (topic("t", 10_001, &[]), 44),
    ];
    cases.into_iter().for_each(|(topic, code)| {
        assert_eq!(connection.create_topic(topic.clone()).error_code, code, "{topic:?}")
    });
    let request = CreateTopicsRequest::default().with_topics(vec![topic("t", 1, &[])]);
    assert_eq!(
        connection.call(7, &request.clone().with_topics(vec![topic("t", 1, &[]); 2])).topics[0].error_code,
        42
    );
    assert_eq!(connection.call(7, &request.with_validate_only(true)).topics[0].error_code, 0);
    assert_eq!(connection.call(12, &metadata_request_for("t", false)).topics[0].error_code, 3);
}

#[test]
fn a_topic_of_the_longest_name_is_deleted_from_the_disk() {
    let dir = tempfile::tempdir().unwrap();
    let name = "x".repeat(249);
    let (_broker, mut connection) = start(&[("log.dirs", dir.path().to_str().unwrap())]);
    let dirs =
        || dir.path().read_dir().unwrap().filter(|entry| entry.as_ref().unwrap().path().is_dir()).count();
    assert_eq!((connection.create_topic(topic(&name, 2, &[])).error_code, dirs()), (0, 2));
    connection.call(5, &DeleteTopicsRequest::default().with_topic_names(vec![text(&name)]));
    eventually(|| dirs() == 0);
}

#[test]
fn every_setting_is_described_with_its_value_and_a_real_source() {
    let (_broker, mut connection) = start(&[("log.retention.bytes", "7")]);
    // These are the settings with which Kafka Streams creates its topics.
    let config = [
        ("message.timestamp.type", "CreateTime"),
        ("segment.bytes", "52428800"),
        ("retention.ms", "-1"),
        ("cleanup.policy", "compact,delete"),
    ];
    assert!(
        connection
            .create_topic(topic(TOPIC, 1, &config))
            .configs
            .unwrap()
            .iter()
            .all(|it| [1, 4, 5].contains(&it.config_source))
    );
    let all = connection.describe_configs(2, TOPIC, None).unwrap();
    assert!(
        all.len() >= 38 && all.iter().all(|it| !it.contains("=null") && it.ends_with(['1', '4', '5'])),
        "{all:?}"
    );
    for setting in [
        "cleanup.policy=compact,delete@1",
        "retention.bytes=7@4",
        "min.compaction.lag.ms=0@5",
        "durability=auto@5",
    ] {
        assert!(all.iter().any(|it| it == setting), "{setting}");
    }
    assert_eq!(connection.describe_configs(2, TOPIC, Some(Vec::new())), Ok(all));
    assert_eq!(
        ["1", "", "2"]
            .map(|name| connection.describe_configs(4, name, Some(vec!["node.id"])).map(|it| it.concat())),
        [Ok("node.id=1@5".into()), Ok("".into()), Err(42)]
    );
    assert_eq!(
        connection.call(4, &DescribeLogDirsRequest::default().with_topics(None)).results[0].topics[0]
            .partitions
            .len(),
        1
    );
}

#[test]
fn settings_take_effect_at_once_and_survive_a_restart() {
    let dir = tempfile::tempdir().unwrap();
    let settings = [("log.dirs", dir.path().to_str().unwrap())];
    let (broker, mut connection) = start(&settings);
    connection.create_topic(topic(TOPIC, 1, &[]));
    assert_eq!(
        (connection.set_config(4, "", "message.max.bytes", "10"), connection.produce(0, at(&[1]))),
        (0, Err(10))
    );
    assert_eq!(
        (connection.set_config(2, TOPIC, "max.message.bytes", "100"), connection.produce(0, at(&[1]))),
        (0, Ok(0))
    );
    assert_eq!(
        [
            connection.set_config(2, TOPIC, "max.message.bytes", "-1"),
            connection.set_config(4, "1", "num.partitions", "2")
        ],
        [40, 42]
    );
    broker.stop().unwrap();
    let (_broker, mut connection) = start(&settings);
    assert_eq!([at(&[1]), at(&[1; 9])].map(|batch| connection.produce(0, batch)), [Ok(1), Err(10)]);
}

#[test]
fn a_feature_is_lowered_only_on_purpose_and_then_takes_effect() {
    let (_broker, mut connection) = start(&[]);
    let mut update = |level, upgrade_type| {
        let update = update_features_request::FeatureUpdateKey::default()
            .with_feature(text("group.version"))
            .with_max_version_level(level);
        connection
            .call(
                2,
                &UpdateFeaturesRequest::default()
                    .with_feature_updates(vec![update.with_upgrade_type(upgrade_type)]),
            )
            .error_code
    };
    assert_eq!([update(2, 1), update(0, 1), update(0, 2)], [95, 95, 0]);
    assert_eq!(connection.call(1, &ConsumerGroupHeartbeatRequest::default()).error_code, 35);
}
