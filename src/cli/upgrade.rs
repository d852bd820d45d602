//! `ottla cluster upgrade`: raises the cluster level, ottla's analogue of `metadata.version`.
//!
//! The level is raised only with `--execute`, and only if every node supports the newest level. Otherwise the
//! command names the nodes that are behind.

use std::collections::BTreeSet;

use kafka_protocol::messages::update_features_request::FeatureUpdateKey;
use kafka_protocol::messages::{ApiVersionsResponse, UpdateFeaturesRequest};
use serde_json::json;

use super::output::{CliResult, CommandOutput};
use crate::client::{ClientResult, ClusterClient, api_versions_request, check_error_code};
use crate::metadata::Feature;
use crate::protocol::{ErrorCode, NODES_BEHIND_TAG, Wire, text};
use crate::types::{ClusterLevel, NodeId};

pub(super) async fn run(cluster: &ClusterClient, output: &mut CommandOutput, execute: bool) -> CliResult {
    let mut level = ClusterLevel::FIRST;
    let mut newest = ClusterLevel::FIRST;
    let mut behind = BTreeSet::new();
    let mut supported = Vec::new();
    for broker in cluster.all_metadata().await?.brokers {
        let features = cluster
            .retry(async || cluster.call_broker(broker.node_id.0, &api_versions_request()).await)
            .await?;
        let (finalized, highest) = levels(&features);
        level = level.max(finalized);
        newest = newest.max(highest);
        supported.push((NodeId(broker.node_id.0), highest));
    }
    // Brokers on the first release report no level at all, so also count the newest level that this program
    // knows. The command can then tell the user to upgrade those brokers.
    newest = newest.max(ClusterLevel::NEWEST);
    let mut executed = false;
    if level < newest {
        behind.extend(supported.iter().filter(|(_, highest)| *highest < newest).map(|(node, _)| *node));
        if !behind.is_empty() {
            // The controller may run the first release too, and then names no nodes. So look up the fenced
            // brokers here: they are missing from the Metadata response, and also block the upgrade.
            let brokers = cluster.brokers_with_fenced().await?.unwrap_or_default();
            behind.extend(brokers.iter().filter(|it| it.is_fenced).map(|it| NodeId(it.broker_id.0)));
        }
        // Send UpdateFeatures even for a dry run, as validate-only: only the active controller knows which
        // release the other controllers run.
        let applies = execute && behind.is_empty();
        behind.append(
            &mut cluster
                .retry(async || update_cluster_level(cluster, newest, applies, !behind.is_empty()).await)
                .await?,
        );
        executed = applies && behind.is_empty();
    }
    let ids = behind.iter().map(NodeId::to_string).collect::<Vec<_>>().join(", ");
    let obstacle = format!(
        "these nodes run a release without level {newest}, or do not run: {ids}; upgrade and start them, \
         or remove them"
    );
    let summary = match () {
        () if executed => format!("The cluster is now at level {newest}."),
        () if level == newest => format!("The cluster is at level {level}, which is the newest."),
        () if behind.is_empty() => format!(
            "The cluster is at level {level}, and every node supports level {newest}.\n\
             Add --execute to raise it. After that, no node can go back to an earlier release."
        ),
        () if execute => format!("The cluster stays at level {level}."),
        () => format!("The cluster is at level {level}. It cannot be raised yet, because {obstacle}."),
    };
    let result = json!({
        "level": if executed { newest.0 } else { level.0 },
        "newest": newest.0,
        "behind": behind.iter().map(|node| node.0).collect::<Vec<_>>(),
        "executed": executed,
    });
    output.show(result, |output, _| output.write_raw(format!("{summary}\n").as_bytes()))?;
    if execute && !behind.is_empty() { Err(obstacle.into()) } else { Ok(()) }
}

/// Returns the finalized cluster level as one broker knows it, and the highest level that the broker
/// supports.
fn levels(response: &ApiVersionsResponse) -> (ClusterLevel, ClusterLevel) {
    let name = Feature::CLUSTER_LEVEL.name;
    let finalized =
        response.finalized_features.iter().find(|it| *it.name == *name).map(|it| it.max_version_level);
    let supported = response.supported_features.iter().find(|it| *it.name == *name).map(|it| it.max_version);
    (finalized.map_or(ClusterLevel::FIRST, ClusterLevel), supported.map_or(ClusterLevel::FIRST, ClusterLevel))
}

/// Sends UpdateFeatures for `level`, as validate-only unless `applies`. Returns the nodes that the controller
/// names as blocking the upgrade.
///
/// With `has_old_nodes`, an INVALID_UPDATE_VERSION that names no nodes is not an error, because the
/// controller may run a release that has no cluster level.
async fn update_cluster_level(
    cluster: &ClusterClient,
    level: ClusterLevel,
    applies: bool,
    has_old_nodes: bool,
) -> ClientResult<BTreeSet<NodeId>> {
    let update = FeatureUpdateKey::default()
        .with_feature(text(Feature::CLUSTER_LEVEL.name))
        .with_max_version_level(level.0);
    let request =
        UpdateFeaturesRequest::default().with_feature_updates(vec![update]).with_validate_only(!applies);
    let response = cluster.call_any(&request).await?;
    let behind =
        response.unknown_tagged_fields.get(&NODES_BEHIND_TAG).and_then(|ids| BTreeSet::from_wire(ids).ok());
    let behind = behind.unwrap_or_default();
    let is_explained = response.error_code == ErrorCode::InvalidUpdateVersion.code()
        && (has_old_nodes || !behind.is_empty());
    if !is_explained {
        check_error_code(response.error_code, response.error_message.as_ref(), "the cluster's level")?;
    }
    Ok(behind)
}
