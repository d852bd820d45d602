//! The SCRAM mechanisms that ottla supports, for both the stored credentials and SASL.

/// SCRAM-SHA-256 or SCRAM-SHA-512, numbered as in Kafka's admin requests (KIP-554).
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ScramMechanism {
    Sha256 = 1,
    Sha512 = 2,
}

impl ScramMechanism {
    pub fn from_wire(code: i8) -> Option<Self> {
        [Self::Sha256, Self::Sha512].into_iter().find(|scram| *scram as i8 == code)
    }
}
