//! Kafka's 128-bit ids (its `Uuid`). They are displayed and parsed as Kafka does it: as 22 characters of
//! URL-safe base64.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use uuid::Uuid;

/// Identifies a cluster, a data directory, a process or a topic. All zeros means "none".
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
pub struct Id(pub Uuid);

/// Tells a topic from a deleted topic of the same name (KIP-516).
pub type TopicId = Id;

impl Id {
    pub const NONE: Self = Self(Uuid::nil());

    /// Returns `None` unless `text` is 16 bytes in URL-safe base64, without padding.
    pub fn parse(text: &str) -> Option<Self> {
        let bytes = URL_SAFE_NO_PAD.decode(text).ok()?;
        Uuid::from_slice(&bytes).ok().map(Self)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&URL_SAFE_NO_PAD.encode(self.0.as_bytes()))
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
