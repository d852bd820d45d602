//! UpdateFeatures changes all of the named feature levels, or none of them (KIP-584).
//!
//! v1 adds upgrade types and `validate_only`. v2 drops the result for each feature, and has only the
//! top-level error.
//!
//! If the request names the cluster level, the response lists the nodes that do not support it, in a tagged
//! field of our own.

use kafka_protocol::messages::update_features_request::*;
use kafka_protocol::messages::update_features_response::*;

use crate::api::prelude::*;
use crate::controller::FeatureUpdate;
use crate::protocol::{NODES_BEHIND_TAG, Wire};

pub const VERSIONS: Versions = 0..=2;
pub const SHAPE: Shape = shape!(
    timeout_ms: I32,
    updates: [feature: STRING, level: I16, allow_downgrade: BOOL until 0, upgrade_type: I8 since 1],
    validate_only: BOOL since 1,
);

pub async fn handle(call: &Call, request: UpdateFeaturesRequest) -> ResponseAction {
    let updates = request.feature_updates.iter().map(feature_update).collect();
    let outcome = match call.context.update_features(updates, request.validate_only).await {
        Ok(outcome) => outcome,
        Err(code) => return call.reply_error::<UpdateFeaturesResponse>(code),
    };
    let updated = request.feature_updates.into_iter().filter(|_| outcome.result.is_ok());
    let results = updated.map(|update| {
        UpdatableFeatureResult::default().with_feature(update.feature).with_error_message(None)
    });
    let mut response = UpdateFeaturesResponse::default()
        .with_error_code(outcome.result.code())
        .with_error_message(outcome.result.message())
        .with_results(results.collect());
    response
        .unknown_tagged_fields
        .extend(outcome.nodes_behind.map(|nodes| (NODES_BEHIND_TAG, nodes.to_wire().into())));
    call.reply(response)
}

fn feature_update(update: &FeatureUpdateKey) -> FeatureUpdate {
    // Upgrade type 1 is an upgrade, 2 a safe downgrade and 3 an unsafe one. The controller refuses any other.
    let downgrade =
        (1..=3).contains(&update.upgrade_type).then_some(update.allow_downgrade || update.upgrade_type > 1);
    FeatureUpdate { name: update.feature.to_string(), level: update.max_version_level, downgrade }
}
