//! UpdateFeatures, all or none. v1 has upgrade types and a dry run; v2 has only the top-level error.

use kafka_protocol::messages::update_features_request::*;
use kafka_protocol::messages::update_features_response::*;

use crate::api::prelude::*;
use crate::controller::FeatureUpdate;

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
    let result = call.decide(move |decider| {
        let result = updates.iter().try_for_each(|update| decider.update_feature(update));
        if validate_only || result.is_err() {
            decider.discard();
        }
        result
    });
    let result = result.await.flatten();
    let done = request.feature_updates.into_iter().filter(|_| result.is_ok());
    let results = done.map(|update| {
        UpdatableFeatureResult::default().with_feature(update.feature).with_error_message(None)
    });
    let response =
        UpdateFeaturesResponse::default().with_error_code(result.code()).with_error_message(result.message());
    call.reply(response.with_results(results.collect()))
}
