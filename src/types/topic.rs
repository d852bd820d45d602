//! Topic names and partition names. They become directory names, so a [`TopicName`] can be made only from a
//! name that has been validated.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

const MAX_NAME_LENGTH: usize = 249;

/// A legal topic name: safe in a path, a log line and a metric label.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicName(Arc<str>);

/// The error for a name that breaks Kafka's rules. Clients get its text.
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

    /// Cuts an overlong name to just over the longest legal length, so that a client's huge name is cheap to
    /// handle and still illegal. A legal name is returned whole.
    pub fn truncate_if_too_long(name: &str) -> &str {
        &name[..name.ceil_char_boundary(MAX_NAME_LENGTH + 1)]
    }

    /// Returns a key that is equal for names which differ only in `.` and `_`. Kafka refuses to create such a
    /// pair, because its metric names treat the two characters alike. A name with neither character cannot
    /// collide, and has no key.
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

/// One partition of a topic. It is displayed as `topic-partition`, which is also the name of its directory.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    pub topic: TopicName,
    pub partition: i32,
}

impl TopicPartition {
    /// Parses the name of a partition's directory. Returns `None` unless `Display` would give exactly that
    /// name.
    pub fn from_dir_name(name: &str) -> Option<Self> {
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
    fn directory_names_split_at_the_last_hyphen() {
        let parsed = TopicPartition::from_dir_name("a-1-20").unwrap();
        assert_eq!((&*parsed.topic, parsed.partition), ("a-1", 20));
        for name in ["lost+found", "a-01", "a-+1", "a-0.abc-delete"] {
            assert_eq!(TopicPartition::from_dir_name(name), None, "{name}");
        }
    }
}
