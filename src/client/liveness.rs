//! Finds a broker that responds, and finds out why one does not.
//!
//! A frozen broker accepts connections and answers nothing, so only time tells it from a slow one. The client
//! therefore never waits for one broker alone while another could serve it.

use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kafka_protocol::messages::{
    DescribeClusterRequest, DescribeClusterResponse, MetadataRequest, MetadataResponse,
};
use tokio::time::Instant;

use super::{ClientError, ClientResult, ClusterClient, Deadline, check_error_code};
use crate::config::Address;
use crate::membership::{NODE_REPORT_TAG, NodeReport, WITH_MOVES_TAG};
use crate::network::Transport;
use crate::protocol::Wire;

/// How long a server has to respond before the next one is tried beside it.
const STAGGER: Duration = Duration::from_millis(250);
/// How long a request may take before the client checks that its broker is alive, and then between checks.
const LIVENESS_INTERVAL: Duration = Duration::from_secs(1);
/// A broker that takes longer than this over the smallest request counts as frozen.
const LIVENESS_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a request to a leader or a coordinator may take before the client asks whether it is fenced.
const LISTING_CHECK_DELAY: Duration = Duration::from_secs(3);
/// How long each of the two questions may take by which a timeout is explained.
const EXPLANATION_TIMEOUT: Duration = Duration::from_secs(1);

/// What one broker says about the cluster and about itself.
#[derive(Debug, Clone, Default)]
pub struct NodeDescription {
    pub cluster: DescribeClusterResponse,
    /// Whether `cluster` includes the fenced brokers, which Kafka lists only from 4.0 on.
    pub lists_fenced_brokers: bool,
    /// `None` from Kafka, from ottla's first release, and for a principal that may not describe the cluster.
    pub report: Option<NodeReport>,
}

impl ClusterClient {
    /// Sends DescribeCluster to `address`, in one attempt that ends within `timeout`.
    pub async fn describe_node(&self, address: &Address, timeout: Duration) -> ClientResult<NodeDescription> {
        self.describe_with_tags(address, &[NODE_REPORT_TAG], timeout).await
    }

    /// As [`Self::describe_node`], and the report also lists the reassignments in the node's metadata.
    pub async fn describe_node_with_moves(
        &self,
        address: &Address,
        timeout: Duration,
    ) -> ClientResult<NodeDescription> {
        self.describe_with_tags(address, &[NODE_REPORT_TAG, WITH_MOVES_TAG], timeout).await
    }

    /// What the broker with this id reports about itself, if it is up, gives reports and responds soon.
    pub async fn report_of(&self, broker: i32) -> Option<NodeReport> {
        let address = self.brokers.lock().get(&broker).cloned()?;
        let description = self.describe_node(&address, LIVENESS_TIMEOUT).await.ok()?;
        description.report.filter(|report| report.node.0 == broker)
    }

    /// How many topics this user may not describe, or `None` if the brokers do not report it.
    pub async fn hidden_topics(&self) -> ClientResult<Option<u64>> {
        let request =
            DescribeClusterRequest::default().with_unknown_tagged_field(NODE_REPORT_TAG, Bytes::new());
        let response = self
            .send_admin_request(&request, "the cluster's brokers", |response| {
                vec![(response.error_code, &response.error_message)]
            })
            .await?;
        Ok(read_report(&response).map(|report| report.hidden_topics))
    }

    async fn describe_with_tags(
        &self,
        address: &Address,
        tags: &[i32],
        timeout: Duration,
    ) -> ClientResult<NodeDescription> {
        let deadline = Deadline { at: Instant::now() + timeout, timeout, request: "DescribeCluster" };
        let lists_fenced_brokers = self.version_of::<DescribeClusterRequest>(address, deadline).await? >= 2;
        let request = DescribeClusterRequest::default()
            .with_include_fenced_brokers(lists_fenced_brokers)
            .with_unknown_tagged_fields(tags.iter().map(|tag| (*tag, Bytes::new())).collect());
        let time_left = deadline.at.saturating_duration_since(Instant::now());
        let cluster = self.call_within(address, &request, time_left).await?;
        check_error_code(cluster.error_code, cluster.error_message.as_ref(), "the cluster's brokers")?;
        let report = read_report(&cluster);
        Ok(NodeDescription { cluster, lists_fenced_brokers, report })
    }

    /// Returns the first of `servers` to respond, with its list of brokers, or else the error of each. They
    /// are tried in order, and the next one as soon as one fails or takes longer than [`STAGGER`].
    pub(super) async fn first_to_respond(
        &self,
        servers: &[Address],
    ) -> Result<(Address, MetadataResponse), Vec<ClientError>> {
        let mut untried = servers.iter();
        let mut attempts = FuturesUnordered::new();
        let mut errors = Vec::new();
        loop {
            if let Some(server) = untried.next() {
                attempts.push(self.try_server(server));
            }
            let has_more = !untried.as_slice().is_empty();
            tokio::select! {
                biased;
                finished = attempts.next() => match finished {
                    Some(Ok(found)) => return Ok(found),
                    Some(Err(error)) => errors.push(error),
                    None => return Err(errors),
                },
                () = tokio::time::sleep(STAGGER), if has_more => {}
            }
        }
    }

    async fn try_server(&self, server: &Address) -> ClientResult<(Address, MetadataResponse)> {
        let metadata = self.call(server, &smallest_request()).await?;
        Ok((server.clone(), metadata))
    }

    /// Resolves with another broker once `current` has turned out to be frozen and that other one responds.
    /// While `current` is only slow, it never resolves: a request that is sent again might be applied twice.
    pub(super) async fn await_replacement(&self, current: &Address) -> Address {
        let liveness_timeout = LIVENESS_TIMEOUT.min(self.timeout / 2);
        loop {
            tokio::time::sleep(LIVENESS_INTERVAL.min(self.timeout / 4)).await;
            let others = self.brokers_other_than(current);
            if others.is_empty() {
                return std::future::pending().await;
            }
            let checked = self.call_within(current, &smallest_request(), liveness_timeout).await;
            if checked.is_err_and(|error| error.is_timeout())
                && let Ok((replacement, _)) = self.first_to_respond(&others).await
            {
                return replacement;
            }
        }
    }

    /// Resolves once another broker no longer lists `current`, whose partitions and groups have then been
    /// given to others. While `current` is listed it never resolves, however long a request takes.
    pub(super) async fn await_unlisted(&self, current: &Address) {
        tokio::time::sleep(LISTING_CHECK_DELAY).await;
        loop {
            let others = self.brokers_other_than(current);
            // The box keeps this rare work out of the future of every request.
            if let Ok((witness, metadata)) = Box::pin(self.first_to_respond(&others)).await
                && is_unlisted(&metadata, current)
            {
                self.update_brokers(&metadata);
                *self.preferred_broker.lock() = witness;
                return;
            }
            tokio::time::sleep(LIVENESS_INTERVAL).await;
        }
    }

    fn brokers_other_than(&self, current: &Address) -> Vec<Address> {
        self.brokers.lock().values().filter(|address| *address != current).cloned().collect()
    }

    /// Finds out why a request to `address` has timed out, and returns the cause with its remedy.
    pub(super) async fn explain_timeout(&self, address: &Address) -> String {
        if let Ok(node) = self.describe_node(address, EXPLANATION_TIMEOUT).await {
            return match node.report {
                Some(NodeReport { problem: Some(problem), .. }) => {
                    format!("the broker runs, but {}; see `ottla cluster check`", problem.text)
                }
                Some(NodeReport { has_controller: false, .. }) => {
                    "the broker runs, but has lost touch with the controller; see `ottla cluster check`"
                        .into()
                }
                _ => "the broker runs, and is slow or waits for other nodes; see `ottla cluster check`, or \
                      raise --timeout"
                    .into(),
            };
        }
        let explanation = match tokio::time::timeout(EXPLANATION_TIMEOUT, self.transport.probe_port(address))
            .await
        {
            Ok(Ok(())) => {
                "it accepts connections but does not respond, so it is frozen, overloaded, still starting, \
                 or not a Kafka listener; `ottla health` on its machine says why a node has not started"
            }
            _ => "no connection can be opened; check the address, the network, and that its machine is up",
        };
        explanation.into()
    }
}

fn read_report(response: &DescribeClusterResponse) -> Option<NodeReport> {
    NodeReport::from_wire(response.unknown_tagged_fields.get(&NODE_REPORT_TAG)?).ok()
}

/// Whether `metadata` lists brokers, and none at `address`. A broker that lists none has no metadata yet.
fn is_unlisted(metadata: &MetadataResponse, address: &Address) -> bool {
    let port = i32::from(address.port);
    let is_listed = metadata.brokers.iter().any(|it| it.host.as_str() == address.host && it.port == port);
    !is_listed && !metadata.brokers.is_empty()
}

/// A Metadata request for no topics. A SASL listener serves ApiVersions before authentication, so that
/// request would not reveal that the security settings are missing.
fn smallest_request() -> MetadataRequest {
    MetadataRequest::default().with_topics(Some(Vec::new()))
}
