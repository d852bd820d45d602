//! Describes an API apart from its handler: its name, its versions, and which node handles it.

use std::ops::RangeInclusive;

use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Request;

use crate::protocol::declared::streams::StreamsGroupDescribeRequest;

/// A range of versions of one API.
pub(super) type Versions = RangeInclusive<i16>;

/// Which node handles an API's requests.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum HandledBy {
    /// The broker that receives the request. The controller listener does not offer these APIs.
    Broker,
    /// The node that receives the request, on any listener.
    AnyNode,
    /// The active controller. Any other node forwards the request to it.
    ActiveController,
}

/// The part of a row of the API table that does not refer to the handler.
#[derive(Debug)]
pub(super) struct ApiInfo {
    pub name: &'static str,
    pub key: i16,
    pub handled_by: HandledBy,
    pub versions: Versions,
}

impl ApiInfo {
    pub fn is(&self, key: ApiKey) -> bool {
        self.key == key as i16
    }

    fn is_any_of(&self, keys: &[ApiKey]) -> bool {
        keys.iter().any(|key| self.is(*key))
    }

    /// Whether a listener serves this API, and lists it in ApiVersions.
    pub fn is_offered(&self, on_controller_listener: bool) -> bool {
        self.handled_by != HandledBy::Broker || !on_controller_listener
    }

    /// Whether this is one of the two telemetry APIs, which ApiVersions lists only while there is a
    /// subscription. A client that does not find them collects and sends nothing.
    pub fn is_for_telemetry(&self) -> bool {
        self.is_any_of(&[ApiKey::GetTelemetrySubscriptions, ApiKey::PushTelemetry])
    }

    /// Whether the handler forwards a request for the controller by itself, because part of it is for the
    /// node that received it.
    pub fn forwards_itself(&self) -> bool {
        self.is_any_of(&[ApiKey::AlterConfigs, ApiKey::IncrementalAlterConfigs])
    }

    /// Whether this changes a delegation token, which the first release's controller would take for malformed.
    pub fn is_for_tokens(&self) -> bool {
        self.is_any_of(&[
            ApiKey::CreateDelegationToken,
            ApiKey::RenewDelegationToken,
            ApiKey::ExpireDelegationToken,
        ])
    }

    /// Whether this is one of the two SASL APIs, to which no quota applies.
    pub fn is_for_authentication(&self) -> bool {
        self.is_any_of(&[ApiKey::SaslHandshake, ApiKey::SaslAuthenticate])
    }

    /// Whether clients send this to their bootstrap address, before they connect to a broker's advertised
    /// address.
    pub fn is_for_bootstrap(&self) -> bool {
        use ApiKey::*;
        self.is_for_authentication()
            || self.is_for_telemetry()
            || self.is_any_of(&[ApiVersions, Metadata, FindCoordinator, InitProducerId])
    }

    /// Whether this is one of the APIs for records, which ordinary clients send often and with thousands of partitions.
    pub fn carries_records(&self) -> bool {
        self.is_any_of(&[ApiKey::Produce, ApiKey::Fetch, ApiKey::ShareFetch, ApiKey::ShareAcknowledge])
    }

    /// Whether a short request can have a response that grows with what the broker holds. That is true of
    /// Metadata and OffsetFetch too, but every client depends on those being quick, so their handlers decide
    /// for each request.
    pub fn is_listing(&self) -> bool {
        use ApiKey::*;
        self.key == StreamsGroupDescribeRequest::KEY
            || self.is_any_of(&[
                DescribeGroups,
                ShareGroupDescribe,
                DescribeShareGroupOffsets,
                ListGroups,
                ConsumerGroupDescribe,
                DescribeAcls,
                DescribeDelegationToken,
                DescribeConfigs,
                DescribeLogDirs,
                DescribeClientQuotas,
                DescribeUserScramCredentials,
                DescribeProducers,
                DescribeTransactions,
                ListTransactions,
                ListConfigResources,
                DescribeTopicPartitions,
                ListPartitionReassignments,
            ])
    }

    /// The lowest version that ApiVersions claims. For Produce that is 0, although v0 to v2 are refused:
    /// librdkafka before 2.11.1 compresses only for a broker that claims v0. Kafka 4 does the same.
    pub fn advertised_min(&self) -> i16 {
        if self.is(ApiKey::Produce) { 0 } else { *self.versions.start() }
    }
}
