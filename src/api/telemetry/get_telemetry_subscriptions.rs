//! GetTelemetrySubscriptions tells a client which of its metrics to send, and how often. A client that has no
//! instance id yet is given one.

use kafka_protocol::messages::{GetTelemetrySubscriptionsRequest, GetTelemetrySubscriptionsResponse};

use crate::api::prelude::*;
use crate::types::{Codec, Id};

pub const VERSIONS: Versions = 0..=0;
pub const SHAPE: Shape = shape!(client_instance_id: UUID);

/// In order of preference.
const ACCEPTED_CODECS: [Codec; 4] = [Codec::Zstd, Codec::Lz4, Codec::Gzip, Codec::Snappy];

pub async fn handle(call: &Call, request: GetTelemetrySubscriptionsRequest) -> ResponseAction {
    // The work grows with the number and the size of the subscriptions.
    call.context.run_large(async { respond(call, &request) }).await
}

fn respond(call: &Call, request: &GetTelemetrySubscriptionsRequest) -> ResponseAction {
    let (instance_id, subscription) =
        match call.context.telemetry_subscription(Id(request.client_instance_id)) {
            Ok(found) => found,
            Err(code) => return call.reply_error::<GetTelemetrySubscriptionsResponse>(code),
        };
    call.reply(
        GetTelemetrySubscriptionsResponse::default()
            .with_client_instance_id(instance_id.0)
            .with_subscription_id(subscription.id)
            .with_accepted_compression_types(ACCEPTED_CODECS.map(|codec| codec as i8).into())
            .with_push_interval_ms(subscription.interval.as_millis() as i32)
            .with_telemetry_max_bytes(call.context.config().broker.telemetry_max_bytes as i32)
            .with_delta_temporality(true)
            .with_requested_metrics(subscription.metrics.into_iter().map(Into::into).collect()),
    )
}
