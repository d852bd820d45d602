//! Random ids from a generator that a test can seed.

use std::hash::Hasher;

use siphasher::sip128::{Hasher128, SipHasher13};

use crate::types::Id;

/// A stream of ids: a counter under a keyed hash, so one id says nothing about the next.
#[derive(Debug)]
pub struct Ids {
    key: [u8; 16],
    drawn: u64,
}

impl Ids {
    pub fn from_os() -> Self {
        #[cfg(test)]
        if super::sim::is_running() {
            return Self::seeded(fastrand::u64(..));
        }
        let mut key = [0; 16];
        getrandom::fill(&mut key).expect("the operating system supplies random bytes");
        Self { key, drawn: 0 }
    }

    /// The same id always gives the same stream.
    pub fn derived_from(id: Id) -> Self {
        Self { key: id.0.into_bytes(), drawn: 0 }
    }

    #[cfg(test)]
    pub fn seeded(seed: u64) -> Self {
        Self { key: u128::from(seed).to_le_bytes(), drawn: 0 }
    }

    pub fn draw(&mut self) -> Id {
        loop {
            self.drawn += 1;
            let mut hasher = SipHasher13::new_with_key(&self.key);
            hasher.write_u64(self.drawn);
            let id = Id(uuid::Builder::from_random_bytes(hasher.finish128().as_bytes()).into_uuid());
            // Command-line tools would take an id with a leading hyphen for a flag.
            if !id.to_string().starts_with('-') {
                return id;
            }
        }
    }
}
