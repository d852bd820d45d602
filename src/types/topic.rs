//! Topic names. They become folder names, so only a checked name has this type.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

pub const CONSUMER_OFFSETS: &str = "__consumer_offsets";
pub const TRANSACTION_STATE: &str = "__transaction_state";

const MAX_NAME_LENGTH: usize = 249;

/// Whether only a coordinator may write to this topic.
pub fn is_internal_topic(name: &str) -> bool {
    name == CONSUMER_OFFSETS || name == TRANSACTION_STATE
}

/// A legal topic name: safe in a path, a log line and a metric label.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicName(Arc<str>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("A topic name has 1 to 249 characters from A-Z, a-z, 0-9, '.', '_' and '-', and is not '.' or '..'.")]
pub struct IllegalTopicName;

impl TopicName {
    pub fn new(name: &str) -> Result<Self, IllegalTopicName> {
        let legal = (1..=MAX_NAME_LENGTH).contains(&name.len())
            && name != "."
            && name != ".."
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        if legal { Ok(Self(name.into())) } else { Err(IllegalTopicName) }
    }

    /// Shortens an illegal name, cheaply, to one that is still illegal.
    pub fn clip(name: &str) -> &str {
        &name[..name.ceil_char_boundary(MAX_NAME_LENGTH + 1)]
    }

    /// Kafka's metric names treat `.` and `_` alike, so it refuses names that differ only there.
    /// Such names have the same key. A name with neither character can collide with no other, and has no key.
    pub fn collision_key(&self) -> Option<String> {
        self.contains(['.', '_']).then(|| self.replace('.', "_"))
    }
}

impl Deref for TopicName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for TopicName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for TopicName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// One partition, displayed as its folder is named.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    pub topic: TopicName,
    pub partition: i32,
}

impl TopicPartition {
    pub fn from_folder_name(name: &str) -> Option<Self> {
        let (topic, partition) = name.rsplit_once('-')?;
        let parsed = Self { topic: TopicName::new(topic).ok()?, partition: partition.parse().ok()? };
        (parsed.to_string() == name).then_some(parsed)
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.partition)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_could_leave_the_data_directory_are_illegal() {
        for name in ["", ".", "..", "../x", "a/b", "a\\b", "a b", "a\n", "é", &"x".repeat(250)] {
            assert_eq!(TopicName::new(name), Err(IllegalTopicName), "{name:?}");
        }
        assert!(TopicName::new(&"x".repeat(249)).is_ok());
        assert!(TopicName::new("...").is_ok());
    }

    #[test]
    fn folder_names_split_at_the_last_hyphen() {
        let parsed = TopicPartition::from_folder_name("a-1-20").unwrap();
        assert_eq!((&*parsed.topic, parsed.partition), ("a-1", 20));
        for name in ["lost+found", "a-01", "a-+1", "a-0.abc-delete"] {
            assert_eq!(TopicPartition::from_folder_name(name), None, "{name}");
        }
    }
}
