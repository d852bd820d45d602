//! One broker's metrics registry, its audit log, and the rate limit on log lines that clients can cause.
//!
//! The recorder is not global, so several brokers in one process keep separate metrics.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use metrics::{Counter, Gauge, Histogram, Key, Label, Level, Metadata, Recorder};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use parking_lot::Mutex;

use super::AuditLog;

const SECONDS_BUCKETS: &[f64] =
    &[0.0001, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 30.0];
const LOG_INTERVAL: Duration = Duration::from_secs(1);
const METADATA: Metadata<'static> = Metadata::new("ottla", Level::INFO, None);

type Labels<'a> = &'a [(&'static str, &'a str)];

/// The registry of the metric series that last as long as the broker. Callers should keep the handles that it
/// returns: looking a series up is far slower than updating it.
#[derive(Debug)]
pub struct Meter {
    pub audit: AuditLog,
    recorder: PrometheusRecorder,
    /// When each kind of event that clients can cause at will was last logged, by a hash of its name.
    logged_at: Mutex<BTreeMap<u16, Instant>>,
}

impl Meter {
    pub fn new() -> Self {
        let builder = PrometheusBuilder::new().set_buckets(SECONDS_BUCKETS).expect("there are buckets");
        Self { audit: AuditLog::default(), recorder: builder.build_recorder(), logged_at: Mutex::default() }
    }

    /// Whether an event of this kind should be logged now. Returns true at most once a second for each kind,
    /// so that no client can flood the log.
    pub fn may_log(&self, kind: &str) -> bool {
        self.may_log_every(LOG_INTERVAL, kind)
    }

    /// As [`Self::may_log`], at most once in `interval`. Use it for a condition that lasts until an operator
    /// acts.
    pub fn may_log_every(&self, interval: Duration, kind: &str) -> bool {
        let kind = crc_fast::crc32_iscsi(kind.as_bytes()) as u16;
        let mut logged_at = self.logged_at.lock();
        let now = Instant::now();
        let is_due = logged_at.get(&kind).is_none_or(|last| now >= *last + interval);
        if is_due {
            logged_at.insert(kind, now);
        }
        is_due
    }

    /// Returns the counter of refusals that the setting `limit` caused. The first call creates the series at
    /// 0, so calling this at startup lets Prometheus see the first refusal as an increase.
    pub fn refusal_counter(&self, limit: &'static str) -> Counter {
        let help = "Connections and requests that were refused, by the setting that limits them.";
        self.counter("ottla_limit_refusals_total", help, &[("limit", limit)])
    }

    /// Returns the counter of failed SASL authentications for one mechanism.
    pub fn failed_authentications(&self, mechanism: &'static str) -> Counter {
        self.counter(
            "ottla_failed_logins_total",
            "SASL logins that were refused.",
            &[("mechanism", mechanism)],
        )
    }

    /// Counts a refusal that the setting `limit` caused, and logs it subject to [`Self::may_log`].
    pub fn record_refusal(&self, limit: &'static str, what: fmt::Arguments<'_>) {
        self.refusal_counter(limit).increment(1);
        if self.may_log(limit) {
            tracing::warn!("refused {what}, because of {limit}");
        }
    }

    pub fn counter(&self, name: &'static str, help: &'static str, labels: Labels<'_>) -> Counter {
        self.recorder.describe_counter(name.into(), None, help.into());
        self.recorder.register_counter(&key(name, labels), &METADATA)
    }

    pub fn gauge(&self, name: &'static str, help: &'static str) -> Gauge {
        self.recorder.describe_gauge(name.into(), None, help.into());
        self.recorder.register_gauge(&key(name, &[]), &METADATA)
    }

    /// Returns a histogram of durations, in seconds.
    pub fn duration_histogram(
        &self,
        name: &'static str,
        help: &'static str,
        labels: Labels<'_>,
    ) -> Histogram {
        self.recorder.describe_histogram(name.into(), None, help.into());
        self.recorder.register_histogram(&key(name, labels), &METADATA)
    }

    /// Renders every registered series in Prometheus's text format.
    pub fn render(&self) -> String {
        self.recorder.handle().render()
    }

    /// Folds histogram samples into their buckets. Call this periodically: otherwise the samples pile up in
    /// memory until the next scrape.
    pub fn fold_samples(&self) {
        self.recorder.handle().run_upkeep();
    }
}

fn key(name: &'static str, labels: Labels<'_>) -> Key {
    Key::from_parts(
        name,
        labels.iter().map(|(key, value)| Label::new(*key, value.to_string())).collect::<Vec<_>>(),
    )
}
