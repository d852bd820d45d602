//! Decisions that create, renew and remove delegation tokens (KIP-48). The caller has checked who may ask.

use std::sync::Arc;

use super::{Controller, Decider};
use crate::metadata::{DelegationToken, MetadataRecord, token_bytes};
use crate::platform::Now;
use crate::protocol::{ApiError, ErrorCode};

impl Decider<'_> {
    /// Stores a new token, and returns its id. Any user may have tokens, so together they get only a quarter of
    /// `max.metadata.bytes`, and cannot keep an administrator from adding an ACL.
    pub fn create_token(&mut self, token: DelegationToken) -> Result<String, ApiError> {
        let bytes: usize = self.image.tokens.values().chain([&token]).map(token_bytes).sum();
        if bytes > self.config.broker.max_metadata_bytes / 4 {
            let why = "The delegation tokens would exceed a quarter of max.metadata.bytes.";
            return Err(ApiError::new(ErrorCode::PolicyViolation, why));
        }
        let id = self.ids.next_id().to_string();
        self.add_record_if_room(MetadataRecord::DelegationToken(id.clone(), Some(token))).map(|()| id)
    }

    /// Makes a token expire at `expires_ms`, or at the end of its lifetime if that is earlier. Returns the time
    /// that applies.
    pub fn set_token_expiry(&mut self, id: String, expires_ms: i64) -> Result<i64, ApiError> {
        let token = self.image.tokens.get(&id).ok_or(ErrorCode::DelegationTokenNotFound)?;
        let expires_ms = expires_ms.min(token.max_expires_ms);
        let token = DelegationToken { expires_ms, ..token.clone() };
        self.add_record(MetadataRecord::DelegationToken(id, Some(token)));
        Ok(expires_ms)
    }

    pub fn remove_token(&mut self, id: String) {
        if self.image.tokens.contains_key(&id) {
            self.add_record(MetadataRecord::DelegationToken(id, None));
        }
    }
}

impl Controller {
    /// Removes the expired tokens every `delegation.token.expiry.check.interval.ms`, until it is dropped. That
    /// only frees memory: a login checks the expiry itself.
    pub(super) async fn remove_expired_tokens(self: &Arc<Self>) {
        while self.config.broker.token_key().is_some() {
            tokio::time::sleep(self.config.broker.token_check_interval).await;
            let now_ms = Now::wall_ms();
            let removal = self.decide(move |decider| {
                let tokens = decider.image.tokens.clone();
                let expired = tokens.into_iter().filter(|(_, token)| token.is_expired(now_ms));
                expired.for_each(|(id, _)| decider.remove_token(id));
            });
            // After a failure, the next round or the next active controller removes them.
            let _ = removal.await;
        }
    }
}
