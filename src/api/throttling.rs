//! Holds clients to their quotas. The answer goes at once and says for how long, and the next request waits (KIP-219).

use std::future::poll_fn;
use std::time::Duration;

use tokio::time::Instant;

use super::prelude::*;
use super::table::Running;
use crate::metadata::QuotaKind;
use crate::security::Allowance;

impl Call {
    pub fn allowance(&self, kind: QuotaKind) -> Option<Allowance> {
        let view = self.replicas.view();
        let set = Some(&view.image.quotas).filter(|set| !set.is_empty())?;
        self.quotas.find(set, kind, (&self.client.subject.get()?.user, &self.header.client_id()))
    }

    /// Returns whether the client is now over its quota.
    pub fn spend(&self, allowance: Allowance, amount: f64) -> bool {
        let now = Instant::now();
        let wait = self.quotas.spend(allowance, amount, now.into_std());
        if wait >= Duration::from_millis(1) {
            let mut until = self.client.muted_until.lock();
            *until = (*until).max(Some(now + wait));
        }
        wait >= Duration::from_millis(1)
    }

    pub fn throttle_time_ms(&self) -> i32 {
        let left =
            self.client.muted_until.lock().map(|until| until.saturating_duration_since(Instant::now()));
        left.map_or(0, |left| left.as_micros().div_ceil(1000).min(i32::MAX as u128) as i32)
    }

    /// Charges the time that a handler works, and not the time that it waits. It shows in the next answer.
    pub fn metered(self, allowance: Allowance, mut running: Running) -> Running {
        Box::pin(async move {
            // A follower's fetch is exempt, and shows that it is one only once it runs.
            let is_client = || !self.client.is_node.load(std::sync::atomic::Ordering::Relaxed);
            let mut worked = Duration::ZERO;
            if is_client() {
                self.spend(allowance, 0.0);
            }
            let reply = poll_fn(|context| {
                let (began, polled) = (Instant::now(), running.as_mut().poll(context));
                worked += began.elapsed();
                polled
            });
            let reply = reply.await;
            if is_client() {
                self.quotas.spend(allowance, worked.as_secs_f64() * 100.0, Instant::now().into_std());
            }
            reply
        })
    }
}
