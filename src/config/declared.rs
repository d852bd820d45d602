//! Parses `create.topics`, the list of topics to create at startup.

use super::is_internal_topic;
use crate::types::TopicName;

/// One entry of `create.topics`. A field that is `None` takes the broker's default, as for any new topic.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeclaredTopic {
    pub name: TopicName,
    pub partitions: Option<i32>,
    pub replicas: Option<i16>,
    pub cleanup_policy: Option<&'static str>,
}

/// Parses the entries, and rejects names that collide. As in Kafka, a dot and an underscore count as the same
/// character.
pub(super) fn parse(entries: &[String]) -> Result<Vec<DeclaredTopic>, String> {
    let mut topics: Vec<DeclaredTopic> = Vec::new();
    for entry in entries {
        let topic = parse_one(entry).ok_or_else(|| {
            format!(
                "{entry:?} must be NAME[:PARTITIONS[:REPLICAS[:compact|delete]]], with a legal name and 1 to \
                 10000 partitions"
            )
        })?;
        if topics.iter().any(|other| other.name.replace('.', "_") == topic.name.replace('.', "_")) {
            return Err(format!("{entry:?} repeats a name, counting a dot and an underscore as the same"));
        }
        topics.push(topic);
    }
    Ok(topics)
}

fn parse_one(entry: &str) -> Option<DeclaredTopic> {
    let mut parts = entry.split(':').map(str::trim);
    let name = TopicName::new(parts.next()?).ok().filter(|name| !is_internal_topic(name))?;
    let mut next = || parts.next().filter(|part| !part.is_empty());
    let topic = DeclaredTopic {
        name,
        partitions: optional(next(), |text| text.parse().ok().filter(|it| (1..=10_000).contains(it)))?,
        replicas: optional(next(), |text| text.parse().ok().filter(|it| *it >= 1))?,
        cleanup_policy: optional(next(), |text| {
            ["compact", "delete"].into_iter().find(|it| it.eq_ignore_ascii_case(text))
        })?,
    };
    parts.next().is_none().then_some(topic)
}

/// Parses an optional part. Returns `Some(None)` if the part is absent, and `None` if it is invalid.
fn optional<T>(text: Option<&str>, parse: impl Fn(&str) -> Option<T>) -> Option<Option<T>> {
    text.map_or(Some(None), |text| parse(text).map(Some))
}
