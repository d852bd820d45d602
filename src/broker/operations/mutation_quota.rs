//! Applies `controller_mutation_rate` to a request that creates or deletes partitions (KIP-599).
//!
//! As in Kafka, a topic is admitted while the client is not yet over its quota, however many partitions the topic
//! has. Only the topics that the controller then accepts are charged, also if it only validates them.

use tokio::time::Instant;

use crate::broker::context::RequestContext;
use crate::metadata::QuotaKind;
use crate::protocol::{ApiError, ErrorCode};
use crate::security::{ClientQuota, ClientQuotaManager};

/// What happens to a request whose client is over its mutation quota.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OverMutationQuota {
    /// Its remaining topics get THROTTLING_QUOTA_EXCEEDED, and the client sends them again later.
    Refuse,
    /// It is carried out, and the client is throttled afterwards. This is for clients that do not know that
    /// error.
    Throttle,
}

impl OverMutationQuota {
    pub fn refuse_if(client_can_retry: bool) -> Self {
        if client_can_retry { Self::Refuse } else { Self::Throttle }
    }
}

/// One request's use of its client's mutation quota.
pub(super) struct MutationQuota<'a> {
    context: &'a RequestContext,
    quotas: &'a ClientQuotaManager,
    quota: Option<ClientQuota>,
    when_over: OverMutationQuota,
    /// The partitions of the topics that have been admitted so far.
    admitted: usize,
    has_refused: bool,
}

impl<'a> MutationQuota<'a> {
    pub fn new(
        context: &'a RequestContext,
        quotas: &'a ClientQuotaManager,
        when_over: OverMutationQuota,
    ) -> Self {
        let quota = context.quota(QuotaKind::Mutation);
        Self { context, quotas, quota, when_over, admitted: 0, has_refused: false }
    }

    /// Decides whether the request may go on to create or delete `partitions` more. A part that changes no
    /// partition is always admitted, so that it gets its own error.
    pub fn admit(&mut self, partitions: usize) -> Result<(), ApiError> {
        let quota = self.quota.filter(|_| self.when_over == OverMutationQuota::Refuse && partitions > 0);
        let now = Instant::now().into_std();
        if quota
            .is_some_and(|quota| !self.quotas.throttle_time_after(quota, self.admitted as f64, now).is_zero())
        {
            self.has_refused = true;
            let why =
                "This client has used up its controller_mutation_rate. Try again after the throttle time.";
            return Err(ApiError::new(ErrorCode::ThrottlingQuotaExceeded, why));
        }
        self.admitted += partitions;
        Ok(())
    }

    /// Charges the partitions that the request has created or deleted, and sets its throttle time.
    pub fn charge(self, partitions: usize) {
        let Some(quota) = self.quota else { return };
        if self.has_refused || self.when_over == OverMutationQuota::Throttle {
            self.context.charge_quota(quota, partitions as f64);
        } else {
            self.quotas.record_usage(quota, partitions as f64, Instant::now().into_std());
        }
    }
}
