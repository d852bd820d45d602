//! Writes the metric series that are computed at each scrape and not stored.
//!
//! Series labelled by topic, partition or group go here, because the metrics recorder cannot remove a series
//! when its subject is deleted.

use std::fmt::{self, Display, Write};

use metrics_exporter_prometheus::formatting::{write_help_line, write_type_line};

/// The body of a `/metrics` response, in Prometheus's text format.
#[derive(Debug)]
pub struct MetricsPage(String);

/// Appends the series of one metric name to a page.
#[derive(Debug)]
pub struct MetricFamily<'a> {
    text: &'a mut String,
    name: &'static str,
}

impl MetricsPage {
    /// Adds a gauge that has one series and no labels.
    pub fn gauge(&mut self, name: &'static str, help: &str, value: impl Display) {
        self.gauges(name, help).add(&[], value);
    }

    /// Starts a gauge metric, whose labelled series the caller then adds.
    pub fn gauges(&mut self, name: &'static str, help: &str) -> MetricFamily<'_> {
        self.family(name, help, "gauge")
    }

    /// Starts a counter metric, whose labelled series the caller then adds.
    pub fn counters(&mut self, name: &'static str, help: &str) -> MetricFamily<'_> {
        self.family(name, help, "counter")
    }

    fn family(&mut self, name: &'static str, help: &str, kind: &str) -> MetricFamily<'_> {
        write_help_line(&mut self.0, name, None, None, help);
        write_type_line(&mut self.0, name, None, None, kind);
        MetricFamily { text: &mut self.0, name }
    }
}

impl From<String> for MetricsPage {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl From<MetricsPage> for String {
    fn from(page: MetricsPage) -> Self {
        page.0
    }
}

impl MetricFamily<'_> {
    pub fn add(&mut self, labels: &[(&str, &dyn Display)], value: impl Display) {
        self.text.push_str(self.name);
        for (index, (key, value)) in labels.iter().enumerate() {
            self.text.extend([if index == 0 { "{" } else { "," }, key, "=\""]);
            write!(LabelEscaper(self.text), "{value}").expect("a string takes any text");
            self.text.push('"');
        }
        let close = if labels.is_empty() { "" } else { "}" };
        writeln!(self.text, "{close} {value}").expect("a string takes any text");
    }
}

/// Escapes a label value. The exporter crate's escaping treats a backslash in the input as an escape already,
/// so it would give two different group names the same label.
struct LabelEscaper<'a>(&'a mut String);

impl Write for LabelEscaper<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for letter in text.chars() {
            match letter {
                '\n' => self.0.push_str("\\n"),
                '\\' | '"' => self.0.extend(['\\', letter]),
                _ => self.0.push(letter),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_stays_one_value_whatever_it_holds() {
        let mut page = MetricsPage::from(String::new());
        page.gauges("lag", "Help.").add(&[("group", &"a\\\"} 1\nb\\"), ("partition", &3)], 1.5);
        let expected = r#"lag{group="a\\\"} 1\nb\\",partition="3"} 1.5"#;
        assert_eq!(String::from(page), format!("# HELP lag Help.\n# TYPE lag gauge\n{expected}\n"));
    }
}
