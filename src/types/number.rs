//! Offsets, epochs and numeric ids. Each has a type of its own, so that the compiler keeps them apart, and a
//! `NONE`, which is Kafka's -1.

use std::fmt;
use std::ops::{Add, Sub};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($int:ty)) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
        pub struct $name(pub $int);

        impl $name {
            pub const NONE: Self = Self(-1);
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number! {
    /// A record's position in its partition.
    Offset(i64)
}
number! {
    /// Rises whenever a partition's leader changes, also to or from no leader (KIP-101). The controller
    /// raises it too when a replica is removed or must be replaced.
    LeaderEpoch(i32)
}
number! {
    /// The `node.id` of a broker or a controller.
    NodeId(i32)
}
number! {
    /// Identifies an idempotent or transactional producer.
    ProducerId(i64)
}
number! {
    /// Rises to fence the earlier instances of a producer that has the same producer id.
    ProducerEpoch(i16)
}

impl Add<i64> for Offset {
    type Output = Self;

    fn add(self, records: i64) -> Self {
        Self(self.0.saturating_add(records))
    }
}

impl Sub for Offset {
    type Output = i64;

    fn sub(self, other: Self) -> i64 {
        self.0.saturating_sub(other.0)
    }
}

/// A producer id with its epoch, which together identify one instance of a producer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ProducerIdAndEpoch {
    pub id: ProducerId,
    pub epoch: ProducerEpoch,
}

impl ProducerIdAndEpoch {
    pub const NONE: Self = Self { id: ProducerId::NONE, epoch: ProducerEpoch::NONE };

    pub fn new(id: i64, epoch: i16) -> Self {
        Self { id: ProducerId(id), epoch: ProducerEpoch(epoch) }
    }

    /// Whether this names a producer at all. Kafka takes every negative id to mean none.
    pub fn is_some(self) -> bool {
        self.id.0 >= 0
    }
}
