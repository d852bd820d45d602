//! Generates random ids, such as topic ids and member ids. A test can seed the generator.

use std::hash::Hasher;

use siphasher::sip128::{Hasher128, SipHasher13};

use crate::types::Id;

/// A generator of random UUIDs. Each is a keyed hash of a counter, so one id reveals nothing about the next.
#[derive(Debug)]
pub struct IdGenerator {
    key: [u8; 16],
    counter: u64,
}

impl IdGenerator {
    /// Seeds a generator from the operating system or, in a simulation, from the simulation's seed.
    pub fn from_os() -> Self {
        #[cfg(test)]
        if super::sim::is_running() {
            return Self::seeded(fastrand::u64(..));
        }
        let mut key = [0; 16];
        getrandom::fill(&mut key).expect("the operating system supplies random bytes");
        Self { key, counter: 0 }
    }

    /// Seeds a generator from `id`. The same `id` always gives the same sequence.
    pub fn derived_from(id: Id) -> Self {
        Self { key: id.0.into_bytes(), counter: 0 }
    }

    #[cfg(test)]
    pub fn seeded(seed: u64) -> Self {
        Self { key: u128::from(seed).to_le_bytes(), counter: 0 }
    }

    /// Returns the next id. Its text form never starts with a hyphen.
    pub fn next_id(&mut self) -> Id {
        loop {
            self.counter += 1;
            let mut hasher = SipHasher13::new_with_key(&self.key);
            hasher.write_u64(self.counter);
            let id = Id(uuid::Builder::from_random_bytes(hasher.finish128().as_bytes()).into_uuid());
            // Command-line tools would take an id with a leading hyphen for a flag.
            if !id.to_string().starts_with('-') {
                return id;
            }
        }
    }
}
