//! Sends the requests from which a cluster's status is made.
//!
//! One broker's metadata is out of date while no controller is active, so every broker is asked for itself,
//! all at once and with a short timeout. The rest comes from the broker with the newest metadata.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_log_dirs_response::DescribeLogDirsResult;
use kafka_protocol::messages::describe_quorum_response::PartitionData as QuorumData;
use kafka_protocol::messages::{
    DescribeConfigsRequest, DescribeLogDirsRequest, DescribeQuorumRequest, MetadataRequest, MetadataResponse,
    describe_quorum_request,
};

use super::moves::{Moves, list_moves};
use crate::broker::operations::ConfigResourceType;
use crate::client::{ClientError, ClientResult, ClusterClient, NodeDescription, check_error_code};
use crate::config::Address;
use crate::controller::CLUSTER_METADATA_TOPIC;
use crate::protocol::{ErrorCode, text};
use crate::types::NodeId;

/// The least time that a node is given to respond, unless `--timeout` is shorter still.
const MIN_TIMEOUT: Duration = Duration::from_secs(1);
/// Kafka's default `controller.quorum.fetch.timeout.ms`.
const DEFAULT_VOTER_TIMEOUT: Duration = Duration::from_secs(2);
/// The most topics in one DescribeConfigs request, so that a broker does not refuse its response as too
/// large.
const TOPICS_PER_REQUEST: usize = 500;

/// The responses of one look at the cluster.
#[derive(Debug)]
pub(super) struct Survey {
    pub source: Source,
    /// What each broker says, or why it says nothing.
    pub brokers: BTreeMap<NodeId, ClientResult<BrokerResponse>>,
    pub metadata: MetadataResponse,
    pub quorum: ClientResult<QuorumData>,
    /// Whether DescribeQuorum timed out although the source still hears from an active controller.
    pub is_controller_slow: bool,
    pub moves: ClientResult<Moves>,
}

/// The broker whose metadata is believed.
#[derive(Debug)]
pub(super) struct Source {
    pub address: Address,
    pub description: NodeDescription,
}

/// What one broker says about itself.
#[derive(Debug)]
pub(super) struct BrokerResponse {
    pub address: Address,
    pub description: NodeDescription,
    /// Empty if the description has a report, which says more.
    pub log_dirs: ClientResult<Vec<DescribeLogDirsResult>>,
}

impl Survey {
    /// Fails only if the source cannot list the brokers or the topics.
    pub async fn take(cluster: &ClusterClient) -> ClientResult<Self> {
        let address = cluster.preferred_broker();
        let description = cluster.describe_node(&address, cluster.timeout).await?;
        let mut source = Source { address, description };
        let mut brokers = BTreeMap::new();
        ask_other_brokers(cluster, &source.description, &mut brokers).await;
        for broker in brokers.values().flatten() {
            if freshness(&broker.description) > freshness(&source.description) {
                source = Source { address: broker.address.clone(), description: broker.description.clone() };
            }
        }
        // Newer metadata may have brokers that the first did not.
        ask_other_brokers(cluster, &source.description, &mut brokers).await;

        let has_report = source.description.report.is_some();
        let all_topics = MetadataRequest::default().with_topics(None).with_allow_auto_topic_creation(false);
        let (metadata, mut quorum, moves) = tokio::join!(
            cluster.call(&source.address, &all_topics),
            describe_quorum(cluster, &source.address),
            list_moves(cluster, &source.address, has_report, controller_timeout(cluster))
        );
        let is_silent = |id: i32| brokers.get(&NodeId(id)).is_some_and(|response| response.is_err());
        if quorum.as_ref().is_ok_and(|it| source.may_have_just_lost_a_voter(it, is_silent)) {
            tokio::time::sleep(source.voter_timeout() / 2).await;
            quorum = describe_quorum(cluster, &source.address).await;
        }
        let mut is_controller_slow = false;
        if quorum.as_ref().is_err_and(ClientError::is_timeout) {
            let again = cluster.describe_node(&source.address, node_timeout(cluster)).await;
            is_controller_slow = again.is_ok_and(|it| it.report.is_some_and(|report| report.has_controller));
        }
        Ok(Self { source, brokers, metadata: metadata?, quorum, is_controller_slow, moves })
    }

    /// The `min.insync.replicas` of each of `topics`. One that has been deleted meanwhile is left out.
    pub async fn min_isrs(
        &self,
        cluster: &ClusterClient,
        topics: &[&str],
    ) -> ClientResult<BTreeMap<String, u64>> {
        let mut values = BTreeMap::new();
        for names in topics.chunks(TOPICS_PER_REQUEST) {
            let kind = ConfigResourceType::TOPIC;
            values.extend(
                read_numbers(cluster, &self.source.address, kind, names, "min.insync.replicas").await?,
            );
        }
        Ok(values)
    }

    /// The throttle that Kafka's tools have set on `broker` for the replicas that move to it, if there is one
    /// and it can be read.
    pub async fn follower_throttle(&self, cluster: &ClusterClient, broker: NodeId) -> Option<u64> {
        let address = &self.brokers.get(&broker)?.as_ref().ok()?.address;
        let name = broker.to_string();
        let setting = "follower.replication.throttled.rate";
        let rates =
            read_numbers(cluster, address, ConfigResourceType::BROKER, &[name.as_str()], setting).await;
        rates.ok()?.into_values().find(|rate| *rate < i64::MAX as u64)
    }
}

impl Source {
    /// How long a voter may be silent and still count as responding.
    pub fn voter_timeout(&self) -> Duration {
        let report = self.description.report.as_ref();
        report.map_or(DEFAULT_VOTER_TIMEOUT, |report| Duration::from_millis(report.voter_timeout_ms))
    }

    /// Whether the leader has heard lately from a voter that is silent towards this command. Either that
    /// voter died a moment ago, or it cannot be reached from here, and only a second look tells which.
    fn may_have_just_lost_a_voter(&self, quorum: &QuorumData, is_silent: impl Fn(i32) -> bool) -> bool {
        let mut silent = quorum.current_voters.iter().filter(|voter| is_silent(voter.replica_id.0));
        silent.any(|voter| {
            silence(quorum, voter.last_fetch_timestamp).is_some_and(|it| it < self.voter_timeout() / 2)
        })
    }
}

/// The time since a member's `last_fetch_timestamp`, by the leader's own clock. `None` if the response has no
/// timestamps, as in Kafka before 3.3.
pub(super) fn silence(quorum: &QuorumData, last_fetch_timestamp: i64) -> Option<Duration> {
    let leader = quorum.current_voters.iter().find(|voter| voter.replica_id == quorum.leader_id)?;
    let now_ms = Some(leader.last_fetch_timestamp).filter(|now_ms| *now_ms >= 0)?;
    Some(Duration::from_millis(now_ms.saturating_sub(last_fetch_timestamp).max(0) as u64))
}

pub(super) fn broker_address(broker: &DescribeClusterBroker) -> Address {
    Address { host: broker.host.to_string(), port: broker.port as u16 }
}

/// How long a broker has to respond for itself: about two seconds with the default `--timeout`.
fn node_timeout(cluster: &ClusterClient) -> Duration {
    (cluster.timeout / 8).max(MIN_TIMEOUT).min(cluster.timeout)
}

/// How long the controller has to respond, which by default is enough for an election.
fn controller_timeout(cluster: &ClusterClient) -> Duration {
    (cluster.timeout / 6).max(MIN_TIMEOUT).min(cluster.timeout)
}

/// Ranks a broker's metadata. A broker without a report is taken to be in touch with the controller.
fn freshness(description: &NodeDescription) -> (bool, u64) {
    description.report.as_ref().map_or((true, 0), |report| (report.has_controller, report.metadata_index))
}

/// Asks each broker that `listing` names, unless it is in `responses` already.
async fn ask_other_brokers(
    cluster: &ClusterClient,
    listing: &NodeDescription,
    responses: &mut BTreeMap<NodeId, ClientResult<BrokerResponse>>,
) {
    let mut asking = Vec::new();
    for broker in &listing.cluster.brokers {
        let id = NodeId(broker.broker_id.0);
        if !responses.contains_key(&id) {
            asking.push(async move { (id, ask_broker(cluster, listing, id, broker_address(broker)).await) });
        }
    }
    responses.extend(join_all(asking).await);
}

async fn ask_broker(
    cluster: &ClusterClient,
    listing: &NodeDescription,
    id: NodeId,
    address: Address,
) -> ClientResult<BrokerResponse> {
    let timeout = node_timeout(cluster);
    let description = match cluster.describe_node(&address, timeout).await {
        Err(error) if error.is_timeout() => {
            return Err(ClientError::new(format!(
                "{address} has not responded within {:.1} s, so it is frozen, overloaded, still starting, or \
                 cut off from here",
                timeout.as_secs_f64()
            )));
        }
        outcome => outcome?,
    };
    let is_other_node = description.report.as_ref().is_some_and(|report| report.node != id);
    if is_other_node || description.cluster.cluster_id != listing.cluster.cluster_id {
        return Err(ClientError::new(format!(
            "another node answers at {address}; check advertised.listeners"
        )));
    }
    let log_dirs = match description.report {
        Some(_) => Ok(Vec::new()),
        None => describe_log_dirs(cluster, &address).await,
    };
    Ok(BrokerResponse { address, description, log_dirs })
}

async fn describe_log_dirs(
    cluster: &ClusterClient,
    address: &Address,
) -> ClientResult<Vec<DescribeLogDirsResult>> {
    let request = DescribeLogDirsRequest::default().with_topics(None);
    let response = cluster.call_within(address, &request, node_timeout(cluster)).await?;
    // Before v3, an empty list is the only sign of a denial.
    let is_denied = response.error_code == 0 && response.results.is_empty();
    let code = if is_denied { ErrorCode::ClusterAuthorizationFailed.code() } else { response.error_code };
    check_error_code(code, None, "DescribeLogDirs")?;
    Ok(response.results)
}

async fn describe_quorum(cluster: &ClusterClient, address: &Address) -> ClientResult<QuorumData> {
    let topic = describe_quorum_request::TopicData::default()
        .with_topic_name(text(CLUSTER_METADATA_TOPIC))
        .with_partitions(vec![describe_quorum_request::PartitionData::default()]);
    let request = DescribeQuorumRequest::default().with_topics(vec![topic]);
    let response = cluster.call_within(address, &request, controller_timeout(cluster)).await?;
    check_error_code(response.error_code, None, "DescribeQuorum")?;
    let quorum = response.topics.into_iter().flat_map(|topic| topic.partitions).next();
    let quorum = quorum.ok_or_else(|| ClientError::new("the response to DescribeQuorum is empty"))?;
    check_error_code(quorum.error_code, None, "DescribeQuorum")?;
    Ok(quorum)
}

/// Reads one numeric setting of each of the resources `names`, and leaves out those that lack it.
async fn read_numbers(
    cluster: &ClusterClient,
    address: &Address,
    kind: ConfigResourceType,
    names: &[&str],
    setting: &str,
) -> ClientResult<BTreeMap<String, u64>> {
    let resources = names.iter().map(|name| {
        DescribeConfigsResource::default()
            .with_resource_type(kind.0)
            .with_resource_name(text(name))
            .with_configuration_keys(Some(vec![text(setting)]))
    });
    let request = DescribeConfigsRequest::default().with_resources(resources.collect());
    let response = cluster.call(address, &request).await?;
    let mut values = BTreeMap::new();
    for result in response.results {
        if result.error_code != ErrorCode::UnknownTopicOrPartition.code() {
            check_error_code(result.error_code, result.error_message.as_ref(), "DescribeConfigs")?;
        }
        let value = result.configs.iter().find(|it| *it.name == *setting).and_then(|it| it.value.as_deref());
        if let Some(value) = value.and_then(|value| value.parse::<u64>().ok()) {
            values.insert(result.resource_name.to_string(), value);
        }
    }
    Ok(values)
}
