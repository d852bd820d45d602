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

impl Call {
    /// Decides each part of a request that is not refused already, and commits them together.
    pub(super) async fn decide_each<P: Send + 'static, T: Send + 'static>(
        &self,
        parts: Vec<Result<P, Refusal>>,
        validate_only: bool,
        decide: impl Fn(&mut Decider<'_>, P) -> Result<T, Refusal> + Send + 'static,
    ) -> Vec<Result<T, Refusal>> {
        if parts.iter().all(Result::is_err) {
            return parts.into_iter().filter_map(Result::err).map(Err).collect();
        }
        let count = parts.len();
        let results = self.decide(move |decider| {
            let results = parts.into_iter().map(|part| decide(decider, part?)).collect();
            if validate_only {
                decider.discard();
            }
            results
        });
        each(results.await, count)
    }
}

fn named_twice() -> Refusal {
    Refusal::new(ErrorCode::InvalidRequest, "The request names this more than once.")
}
