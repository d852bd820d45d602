//! Translates the values that Kafka takes for a setting, and that ottla spells otherwise or has only in part.
//!
//! Only choices are ever left out of a list, so the result never allows more than the list did.

use super::setting::ConfigType::{Choice, List};
use super::{Setting, split_list};

/// A value in ottla's terms.
pub(super) struct Translated {
    pub value: String,
    /// The items of the list that ottla does not have.
    pub left_out: Vec<String>,
}

const OLD_TLS_VERSIONS: [&str; 4] = ["TLSv1.1", "TLSv1", "SSLv3", "SSLv2Hello"];

/// Returns `None` if the setting needs no translation, or if none of the value would be left.
pub(super) fn translate(setting: &Setting, value: &str) -> Option<Translated> {
    let (Choice(choices) | List(choices)) = setting.kind else { return None };
    let mut kept = Vec::new();
    let mut left_out = Vec::new();
    for item in split_list(value) {
        let known = choices.iter().find(|choice| choice.eq_ignore_ascii_case(item));
        match (setting.name, item) {
            ("ssl.enabled.protocols", _) if OLD_TLS_VERSIONS.contains(&item) => left_out.push(item.into()),
            ("sasl.enabled.mechanisms", "GSSAPI") => left_out.push(item.into()),
            ("ssl.enabled.protocols" | "sasl.enabled.mechanisms", _) => kept.push(*known?),
            // This names Java's implementation. A server of any of these has the versions that
            // `ssl.enabled.protocols` lists.
            ("ssl.protocol", "SSL" | "TLSv1" | "TLSv1.1") => kept.push("TLS"),
            ("group.consumer.assignors", _) => kept.push(match item.strip_prefix(ASSIGNOR_PACKAGE) {
                Some("UniformAssignor") => "uniform",
                Some("RangeAssignor") => "range",
                _ => known?,
            }),
            _ => return None,
        }
    }
    (!kept.is_empty()).then(|| Translated { value: kept.join(","), left_out })
}

const ASSIGNOR_PACKAGE: &str = "org.apache.kafka.coordinator.group.assignor.";
