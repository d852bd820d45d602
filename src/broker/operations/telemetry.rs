//! Telling a client which of its metrics to send, and taking them (KIP-714).

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::broker::context::RequestContext;
use crate::broker::required_acls::CLIENT_TELEMETRY;
use crate::broker::server::BrokerServer;
use crate::broker::telemetry::{Subscription, decode_points};
use crate::config::{ClientSelector, SubscriptionConfig};
use crate::metadata::MetadataImage;
use crate::platform::IdGenerator;
use crate::protocol::ErrorCode;
use crate::records::{BatchError, decompress_bytes};
use crate::types::{Codec, Id};

/// How often a client asks again when no subscription is for it.
const DEFAULT_INTERVAL: Duration = Duration::from_secs(300);

/// One push of a client's metrics.
#[derive(Debug)]
pub struct TelemetryPush<'a> {
    pub instance_id: Id,
    pub subscription_id: i32,
    /// Whether the client is closing.
    pub is_last: bool,
    /// `None` if the client has named an unknown codec.
    pub codec: Option<Codec>,
    pub metrics: &'a [u8],
}

impl RequestContext {
    /// Returns the client's instance id, which is new if `instance_id` is none, and what it is to send.
    pub fn telemetry_subscription(&self, instance_id: Id) -> Result<(Id, Subscription), ErrorCode> {
        let (server, []) = self.begin(CLIENT_TELEMETRY);
        let instance_id =
            if instance_id == Id::NONE { IdGenerator::from_os().next_id() } else { instance_id };
        let subscription = self.merged_subscription(&server.view().image, instance_id);
        server.monitor.telemetry.admit_query(instance_id, &subscription, Instant::now())?;
        Ok((instance_id, subscription))
    }

    /// Keeps those of a client's metrics that are subscribed to, for the next scrapes.
    pub async fn push_telemetry(&self, push: TelemetryPush<'_>) -> Result<(), ErrorCode> {
        let (server, []) = self.begin(CLIENT_TELEMETRY);
        // There may be many subscriptions to match, and a small push may decompress to a large one.
        let taken = self.run_large(async { self.take_push(server, push) }).await;
        if taken == Err(ErrorCode::TelemetryTooLarge) {
            server.meter.record_refusal("telemetry.max.bytes", format_args!("a client's metrics"));
        }
        taken
    }

    fn take_push(&self, server: &BrokerServer, push: TelemetryPush<'_>) -> Result<(), ErrorCode> {
        // Kafka reserves the ids 0 and 1.
        if push.instance_id.0.as_u128() <= 1 {
            return Err(ErrorCode::InvalidRequest);
        }
        let telemetry = &server.monitor.telemetry;
        let max_bytes = server.config.broker.telemetry_max_bytes;
        let subscription = self.merged_subscription(&server.view().image, push.instance_id);
        let codec = match push.codec {
            _ if push.subscription_id != subscription.id => Err(ErrorCode::UnknownSubscriptionId),
            None => Err(ErrorCode::UnsupportedCompressionType),
            Some(_) if push.metrics.len() > max_bytes => Err(ErrorCode::TelemetryTooLarge),
            Some(codec) => Ok(codec),
        };
        telemetry.admit_push(push.instance_id, &subscription, push.is_last, codec.is_ok(), Instant::now())?;
        let codec = codec?;
        if push.metrics.is_empty() || subscription.metrics.is_empty() {
            return Ok(());
        }
        let bytes = decompress_bytes(codec, push.metrics, max_bytes).map_err(|error| match error {
            BatchError::DecompressesTooLarge(_) => ErrorCode::TelemetryTooLarge,
            _ => ErrorCode::InvalidRecord,
        })?;
        let points = decode_points(bytes.into(), |name| subscription.includes(name), telemetry.max_series);
        let points = points.map_err(|_| ErrorCode::InvalidRecord)?;
        telemetry.store(push.instance_id, &self.client_id.to_text(), self.user(), points);
        Ok(())
    }

    /// What all the subscriptions that are for this client ask of it together.
    fn merged_subscription(&self, image: &MetadataImage, instance_id: Id) -> Subscription {
        let (software_name, software_version) =
            self.client.software.get().map_or(("unknown", "unknown"), |software| (&software.0, &software.1));
        let value_of = |selector| match selector {
            ClientSelector::ClientId => self.client_id.to_text(),
            ClientSelector::InstanceId => instance_id.to_string(),
            ClientSelector::SoftwareName => software_name.into(),
            ClientSelector::SoftwareVersion => software_version.into(),
            ClientSelector::SourceAddress => self.client.peer.ip().to_canonical().to_string(),
            ClientSelector::SourcePort => self.client.peer.port().to_string(),
        };
        let mut metrics = BTreeSet::new();
        let mut interval = DEFAULT_INTERVAL;
        let all = image.telemetry_subscriptions().map(|(_, values)| SubscriptionConfig::of(values));
        for subscription in all.filter(|subscription| subscription.matches(value_of)) {
            interval = interval.min(subscription.interval);
            metrics.extend(subscription.metrics);
        }
        Subscription::new(instance_id, metrics, interval)
    }
}
