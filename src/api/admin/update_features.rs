//! UpdateFeatures, all or none. v1 has upgrade types and a dry run; v2 has only the top-level error.
//!
//! A request that names the cluster's level is also told which nodes stand in its way, in a tagged field of our own.

use kafka_protocol::messages::update_features_request::*;
use kafka_protocol::messages::update_features_response::*;

use crate::api::prelude::*;
use crate::controller::{FeatureUpdate, NewestLevels};
use crate::metadata::Feature;
use crate::protocol::{NODES_BEHIND_TAG, Wire};
use crate::types::Level;

pub const VERSIONS: Versions = 0..=2;
pub const SHAPE: Shape = shape!(
    timeout_ms: I32,
    updates: [feature: STRING, level: I16, allow_downgrade: BOOL until 0, upgrade_type: I8 since 1],
    validate_only: BOOL since 1,
);

pub async fn handle(call: &Call, request: UpdateFeaturesRequest, alter: Right) -> Reply {
    if let Err(code) = call.check_cluster(alter) {
        return call.refuse::<UpdateFeaturesResponse>(code);
    }
    let update = |it: &FeatureUpdateKey| {
        let downgrade =
            (1..=3).contains(&it.upgrade_type).then_some(it.allow_downgrade || it.upgrade_type > 1);
        FeatureUpdate { name: it.feature.to_string(), level: it.max_version_level, downgrade }
    };
    let (updates, validate_only): (Vec<_>, _) =
        (request.feature_updates.iter().map(update).collect(), request.validate_only);
    let level = updates.iter().find(|it| it.name == Feature::CLUSTER.name).map(|it| Level(it.level));
    let nodes = match call.controller() {
        Ok(controller) if level.is_some() => controller.newest_levels().await,
        _ => NewestLevels::default(),
    };
    let decided = call.decide(move |decider| {
        let result = updates.iter().try_for_each(|update| decider.update_feature(update, &nodes));
        if validate_only || result.is_err() {
            decider.discard();
        }
        (result, level.map(|level| nodes.behind(&decider.image, level)))
    });
    let (result, behind) = decided.await.unwrap_or_else(|refusal| (Err(refusal), None));
    let done = request.feature_updates.into_iter().filter(|_| result.is_ok());
    let results = done.map(|update| {
        UpdatableFeatureResult::default().with_feature(update.feature).with_error_message(None)
    });
    let mut response =
        UpdateFeaturesResponse::default().with_error_code(result.code()).with_error_message(result.message());
    response.unknown_tagged_fields.extend(behind.map(|nodes| (NODES_BEHIND_TAG, nodes.to_wire().into())));
    call.reply(response.with_results(results.collect()))
}
