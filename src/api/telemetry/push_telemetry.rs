//! PushTelemetry carries a client's metrics, in OpenTelemetry's encoding.

use kafka_protocol::messages::{PushTelemetryRequest, PushTelemetryResponse};

use crate::api::prelude::*;
use crate::broker::operations::TelemetryPush;
use crate::types::{Codec, Id};

pub const VERSIONS: Versions = 0..=0;
pub const SHAPE: Shape = shape!(client_instance_id: UUID, subscription_id: I32, terminating: BOOL, compression_type: I8, metrics: BYTES);

pub async fn handle(call: &Call, request: PushTelemetryRequest) -> ResponseAction {
    let codecs = [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];
    let push = TelemetryPush {
        instance_id: Id(request.client_instance_id),
        subscription_id: request.subscription_id,
        is_last: request.terminating,
        codec: codecs.into_iter().find(|codec| *codec as i8 == request.compression_type),
        metrics: &request.metrics,
    };
    let pushed = call.context.push_telemetry(push).await;
    call.reply(PushTelemetryResponse::default().with_error_code(pushed.code()))
}
