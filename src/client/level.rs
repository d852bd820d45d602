//! Finds out whether the cluster is ottla's, and at which cluster level it runs. Apache Kafka and the first
//! release of ottla both know no levels, and cannot be told apart.

use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};

use super::{ClientResult, ClusterClient};
use crate::config::Address;
use crate::metadata::Feature;
use crate::protocol::text;
use crate::types::ClusterLevel;

/// The request whose response lists the supported and the finalized feature levels.
pub fn api_versions_request() -> ApiVersionsRequest {
    ApiVersionsRequest::default()
        .with_client_software_name(text(env!("CARGO_PKG_NAME")))
        .with_client_software_version(text(env!("CARGO_PKG_VERSION")))
}

fn knows_levels(response: &ApiVersionsResponse) -> bool {
    response.supported_features.iter().any(|it| *it.name == *Feature::CLUSTER_LEVEL.name)
}

impl ClusterClient {
    /// The finalized cluster level. A cluster that has none is at the first level.
    pub async fn cluster_level(&self) -> ClientResult<ClusterLevel> {
        let response = self.features().await?;
        let level = response.finalized_features.iter().find(|it| *it.name == *Feature::CLUSTER_LEVEL.name);
        Ok(level.map_or(ClusterLevel::FIRST, |it| ClusterLevel(it.max_version_level)))
    }

    /// Whether the brokers run a later release of ottla than the first, at any cluster level.
    pub async fn runs_ottla(&self) -> ClientResult<bool> {
        Ok(knows_levels(&self.features().await?))
    }

    /// Like [`Self::runs_ottla`], for the broker at `address`, in one attempt.
    pub async fn supports_cluster_levels(&self, address: &Address) -> ClientResult<bool> {
        Ok(knows_levels(&self.call_within(address, &api_versions_request(), self.timeout).await?))
    }

    async fn features(&self) -> ClientResult<ApiVersionsResponse> {
        self.retry(async || self.call_any(&api_versions_request()).await).await
    }
}
