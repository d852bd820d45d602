//! One broker's metrics. The recorder is not global, so brokers in one process stay apart.

use metrics::{Counter, Gauge, Histogram, Key, Label, Level, Metadata, Recorder};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};

const SECONDS_BUCKETS: &[f64] =
    &[0.0001, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 30.0];
const METADATA: Metadata<'static> = Metadata::new("ottla", Level::INFO, None);

type Labels<'a> = &'a [(&'static str, &'a str)];

/// For series that last as long as the broker. It hands out handles, which callers keep: looking
/// one up is far slower than using it.
#[derive(Debug)]
pub struct Meter(PrometheusRecorder);

impl Meter {
    pub fn new() -> Self {
        Self(
            PrometheusBuilder::new()
                .set_buckets(SECONDS_BUCKETS)
                .expect("there are buckets")
                .build_recorder(),
        )
    }

    pub fn counter(&self, name: &'static str, help: &'static str, labels: Labels<'_>) -> Counter {
        self.0.describe_counter(name.into(), None, help.into());
        self.0.register_counter(&key(name, labels), &METADATA)
    }

    pub fn gauge(&self, name: &'static str, help: &'static str) -> Gauge {
        self.0.describe_gauge(name.into(), None, help.into());
        self.0.register_gauge(&key(name, &[]), &METADATA)
    }

    /// A histogram of durations.
    pub fn seconds(&self, name: &'static str, help: &'static str, labels: Labels<'_>) -> Histogram {
        self.0.describe_histogram(name.into(), None, help.into());
        self.0.register_histogram(&key(name, labels), &METADATA)
    }

    /// Prometheus's text format.
    pub fn render(&self) -> String {
        self.0.handle().render()
    }

    /// Folds samples into their buckets. Without it they pile up until the next scrape.
    pub fn fold_samples(&self) {
        self.0.handle().run_upkeep();
    }
}

fn key(name: &'static str, labels: Labels<'_>) -> Key {
    Key::from_parts(
        name,
        labels.iter().map(|(key, value)| Label::new(*key, value.to_string())).collect::<Vec<_>>(),
    )
}
