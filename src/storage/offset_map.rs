//! The cleaner's offset map: each key's latest offset, in a hash table of fixed size.
//!
//! Keys are kept only as 128-bit hashes. Each table has a new random hash key, so that a producer cannot
//! choose two record keys that collide and have one delete the other.

use std::hash::Hasher;

use siphasher::sip128::{Hasher128, SipHasher13};

use crate::platform::IdGenerator;
use crate::records::{BatchError, StreamedRecord};
use crate::types::Offset;

/// The hash that stands for a record's key in the map.
#[derive(Debug, Clone, Copy)]
pub(super) struct KeyHash([u64; 2]);

/// The two halves of a key's hash, and then its offset plus one, so that a slot of zeros is free.
type OffsetMapSlot = [u64; 3];

/// A hash table with linear probing, from record keys to offsets.
pub(super) struct OffsetMap {
    hasher: SipHasher13,
    slots: Vec<OffsetMapSlot>,
    /// How many more keys may be inserted.
    free: usize,
}

impl OffsetMap {
    /// A table for `keys` keys, or for as many as `max_bytes` holds.
    pub fn new(keys: usize, max_bytes: usize) -> Self {
        let slots = keys.saturating_mul(2).min(max_bytes / size_of::<OffsetMapSlot>()).max(2);
        let hasher = SipHasher13::new_with_key(IdGenerator::from_os().next_id().0.as_bytes());
        // Leave a tenth of the slots free, because probing becomes slow in a fuller table.
        Self { hasher, slots: vec![[0; 3]; slots], free: slots * 9 / 10 }
    }

    /// Reads and hashes a record's key, if it has one. Also returns whether the record has a value.
    pub fn read_key(&self, record: &mut StreamedRecord<'_>) -> Result<(Option<KeyHash>, bool), BatchError> {
        let mut hasher = self.hasher;
        let parts = record.read_key(|piece| hasher.write(piece))?;
        Ok((parts.has_key.then(|| KeyHash(hasher.finish128().as_u64().into())), parts.has_value))
    }

    /// Sets the key's latest offset. Returns `false` if the key is new and the table is full.
    pub fn insert(&mut self, key: KeyHash, offset: Offset) -> bool {
        let index = self.find(key);
        let KeyHash([high, low]) = key;
        if self.slots[index][2] == 0 {
            let Some(free) = self.free.checked_sub(1) else { return false };
            self.free = free;
        }
        self.slots[index] = [high, low, offset.0 as u64 + 1];
        true
    }

    pub fn get(&self, key: KeyHash) -> Option<Offset> {
        self.slots[self.find(key)][2].checked_sub(1).map(|offset| Offset(offset as i64))
    }

    /// The index of the key's slot, or of the free slot where the key belongs.
    fn find(&self, KeyHash(hash): KeyHash) -> usize {
        let mut index = (hash[0] % self.slots.len() as u64) as usize;
        while self.slots[index][2] != 0 && self.slots[index][..2] != hash {
            index = (index + 1) % self.slots.len();
        }
        index
    }
}
