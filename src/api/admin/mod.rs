//! Requests about topics, settings and features.

pub mod alter_configs;
pub mod create_partitions;
pub mod create_topics;
pub mod delete_topics;
pub mod describe_configs;
pub mod describe_log_dirs;
pub mod describe_topic_partitions;
pub mod incremental_alter_configs;
pub mod list_config_resources;
mod resource;
pub mod update_features;

use super::prelude::*;
use crate::controller::Decider;

/// A request with more parts is decided in several turns, so that a failover need not wait for all of it.
const PARTS_PER_DECISION: usize = 1000;

impl Call {
    /// Decides each part of a request that is not refused already.
    pub(super) async fn decide_each<P: Send + 'static, T: Send + 'static>(
        &self,
        parts: Vec<Result<P, Refusal>>,
        validate_only: bool,
        decide: impl Fn(&mut Decider<'_>, P) -> Result<T, Refusal> + Clone + Send + 'static,
    ) -> Vec<Result<T, Refusal>> {
        let (mut parts, mut results) = (parts.into_iter(), Vec::new());
        while parts.len() > 0 {
            let turn: Vec<_> = parts.by_ref().take(PARTS_PER_DECISION).collect();
            if !results.is_empty() && self.client.hurry.is_raised() {
                let why = "The broker is stopping, or other requests wait for queued.max.request.bytes. Send this part again.";
                results.extend(turn.iter().map(|_| Err(Refusal::new(ErrorCode::RequestTimedOut, why))));
                continue;
            }
            if turn.iter().all(Result::is_err) {
                results.extend(turn.into_iter().filter_map(Result::err).map(Err));
                continue;
            }
            let (count, decide) = (turn.len(), decide.clone());
            let decided = self.decide(move |decider| {
                let results = turn.into_iter().map(|part| decide(decider, part?)).collect();
                if validate_only {
                    decider.discard();
                }
                results
            });
            results.append(&mut each(decided.await, count));
        }
        results
    }
}

fn named_twice() -> Refusal {
    Refusal::new(ErrorCode::InvalidRequest, "The request names this more than once.")
}
