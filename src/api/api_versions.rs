//! ApiVersions tells a client which APIs and versions the listener serves.
//!
//! v3 adds the name and version of the client's software to the request, and the feature levels to the
//! response. v4 also lists the features whose lowest supported level is 0. v5 may name the cluster and
//! the node that the client expects at this address.

use kafka_protocol::messages::api_versions_response::*;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};

use super::prelude::*;
use crate::metadata::Feature;
use crate::protocol::declared::newest::ApiVersionsRequestV5;
use crate::types::ClusterLevel;

pub const VERSIONS: Versions = 0..=5;
pub const SHAPE: Shape = shape!(software_name: STRING since 3, software_version: STRING since 3);

pub async fn handle(call: &Call, request: ApiVersionsRequest) -> ResponseAction {
    if call.version >= 3
        && let Err(code) =
            note_software(call, &request.client_software_name, &request.client_software_version)
    {
        return call.reply_error::<ApiVersionsResponse>(code);
    }
    list_apis(call)
}

pub async fn handle_newest(call: &Call, request: ApiVersionsRequestV5) -> ResponseAction {
    let software = note_software(call, &request.client_software_name, &request.client_software_version);
    let cluster = call.context.describe_cluster();
    let is_this_node = |cluster_id: &str| {
        cluster_id == cluster.cluster_id() && request.node_id == call.context.config().broker.node_id.0
    };
    let error = match request.cluster_id.as_deref() {
        _ if software.is_err() => ErrorCode::InvalidRequest,
        // The client must give both ids or neither.
        cluster_id if cluster_id.is_some() != (request.node_id != -1) => ErrorCode::InvalidRequest,
        // A client that has not logged in yet is told nothing about the cluster.
        Some(cluster_id) if call.context.client.principal.get().is_some() && !is_this_node(cluster_id) => {
            ErrorCode::RebootstrapRequired
        }
        _ => return list_apis(call),
    };
    call.reply_error::<ApiVersionsResponse>(error)
}

/// Checks the name and the version of the client's software, and remembers them for its telemetry.
fn note_software(call: &Call, name: &str, version: &str) -> Result<(), ErrorCode> {
    if !is_legal_software_name(name) || !is_legal_software_name(version) {
        return Err(ErrorCode::InvalidRequest);
    }
    call.context.client.set_software(name, version);
    Ok(())
}

fn list_apis(call: &Call) -> ResponseAction {
    let cluster = call.context.describe_cluster();
    let supported =
        Feature::ALL.iter().filter(|feature| feature.min > 0 || call.version >= 4).map(|feature| {
            SupportedFeatureKey::default()
                .with_name(text(feature.name))
                .with_min_version(feature.min)
                .with_max_version(feature.max)
        });
    let finalized = cluster.finalized_features().iter().map(|(name, level)| {
        FinalizedFeatureKey::default()
            .with_name(text(name))
            .with_min_version_level(*level)
            .with_max_version_level(*level)
    });
    let served = call.all_apis.iter().filter(|api| api.is_offered(call.context.is_on_controller_listener()));
    let wants_telemetry = cluster.has_telemetry_subscriptions();
    let served = served.filter(|api| wants_telemetry || !api.is_for_telemetry());
    let apis = served.map(|api| {
        // The request is forwarded as it is, and the active controller may still run the first release.
        let is_too_new = api.is(ApiKey::AddRaftVoter) && cluster.level() < ClusterLevel::CLIENT_METADATA;
        api_version_range(api.key, api.advertised_min(), if is_too_new { 0 } else { *api.versions.end() })
    });
    call.reply(
        ApiVersionsResponse::default()
            .with_api_keys(apis.collect())
            .with_supported_features(supported.collect())
            .with_finalized_features_epoch(cluster.metadata_index() as i64)
            .with_finalized_features(finalized.collect()),
    )
}

/// Responds to a version of ApiVersions that is newer than ours. The client gets UNSUPPORTED_VERSION and our
/// range of ApiVersions, in the layout of v0, which every client can read. It then asks again in a version
/// from that range.
pub fn respond_to_unsupported_version(call: &Call) -> ResponseAction {
    let own_range = api_version_range(ApiKey::ApiVersions as i16, *VERSIONS.start(), *VERSIONS.end());
    let response = ApiVersionsResponse::default()
        .with_error_code(ErrorCode::UnsupportedVersion.code())
        .with_api_keys(vec![own_range]);
    call.encode(&response, 0)
}

fn api_version_range(key: i16, min: i16, max: i16) -> ApiVersion {
    ApiVersion::default().with_api_key(key).with_min_version(min).with_max_version(max)
}

/// Kafka's rule for the name and the version of a client's software: letters, digits, `-` and `.`, with a
/// letter or a digit at each end (KIP-511).
fn is_legal_software_name(name: &str) -> bool {
    let is_alphanumeric = |c: char| c.is_ascii_alphanumeric();
    name.starts_with(is_alphanumeric)
        && name.ends_with(is_alphanumeric)
        && name.chars().all(|c| is_alphanumeric(c) || c == '-' || c == '.')
}
