//! [`PartitionStates`]: the partitions of one topic in an image.
//!
//! The states are stored in chunks, which consecutive images share. So a change to one partition copies one
//! chunk and the list of chunks, and a comparison of two images reads only the chunks that were copied.

use std::iter::FlatMap;
use std::ops::Index;
use std::slice;
use std::sync::Arc;

use super::PartitionState;

const CHUNK_LEN: usize = 32;

type Chunk = Arc<Vec<PartitionState>>;
type Iter<'a> = FlatMap<
    slice::Iter<'a, Chunk>,
    slice::Iter<'a, PartitionState>,
    fn(&'a Chunk) -> slice::Iter<'a, PartitionState>,
>;

/// The state of each partition of a topic, by partition index.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PartitionStates {
    /// No chunk is empty, and all but the last are full.
    chunks: Vec<Chunk>,
}

impl PartitionStates {
    pub fn len(&self) -> usize {
        self.chunks.last().map_or(0, |last| (self.chunks.len() - 1) * CHUNK_LEN + last.len())
    }

    pub fn get(&self, index: usize) -> Option<&PartitionState> {
        self.chunks.get(index / CHUNK_LEN)?.get(index % CHUNK_LEN)
    }

    pub fn iter(&self) -> Iter<'_> {
        self.into_iter()
    }

    /// The indexes, in ascending order, of the partitions that `before` lacks or has in another state.
    pub fn changed_since<'a>(&'a self, before: &'a Self) -> impl Iterator<Item = usize> {
        let copied = self.chunks.iter().enumerate().filter(move |(position, chunk)| {
            before.chunks.get(*position).is_none_or(|old| !Arc::ptr_eq(old, chunk))
        });
        let indexes =
            copied.flat_map(|(position, chunk)| position * CHUNK_LEN..position * CHUNK_LEN + chunk.len());
        indexes.filter(move |index| self.get(*index) != before.get(*index))
    }

    /// Copies the partition's chunk first, if another image shares it.
    pub(super) fn get_mut(&mut self, index: usize) -> Option<&mut PartitionState> {
        Arc::make_mut(self.chunks.get_mut(index / CHUNK_LEN)?).get_mut(index % CHUNK_LEN)
    }

    pub(super) fn push(&mut self, state: PartitionState) {
        match self.chunks.last_mut().filter(|last| last.len() < CHUNK_LEN) {
            Some(last) => push_from_capacity_one(Arc::make_mut(last), state),
            None => push_from_capacity_one(&mut self.chunks, Arc::new(vec![state])),
        }
    }
}

/// Pushes `element`, and lets the capacity double from one. A `Vec` by itself starts at four, which would
/// waste most of the memory of a topic with one partition.
fn push_from_capacity_one<T>(elements: &mut Vec<T>, element: T) {
    elements.reserve_exact((elements.len() + 1).next_power_of_two() - elements.len());
    elements.push(element);
}

fn states_in(chunk: &Chunk) -> slice::Iter<'_, PartitionState> {
    chunk.iter()
}

impl<'a> IntoIterator for &'a PartitionStates {
    type Item = &'a PartitionState;
    type IntoIter = Iter<'a>;

    fn into_iter(self) -> Iter<'a> {
        let states_in: fn(&'a Chunk) -> slice::Iter<'a, PartitionState> = states_in;
        self.chunks.iter().flat_map(states_in)
    }
}

impl Index<usize> for PartitionStates {
    type Output = PartitionState;

    fn index(&self, index: usize) -> &PartitionState {
        &self.chunks[index / CHUNK_LEN][index % CHUNK_LEN]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::NodeId;

    fn state(partition_epoch: i32) -> PartitionState {
        PartitionState { partition_epoch, ..PartitionState::new(vec![NodeId(1)], vec![NodeId(1)]) }
    }

    #[test]
    fn the_changed_partitions_are_exactly_those_that_differ() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut states = PartitionStates::default();
        let mut model = Vec::new();
        for _ in 0..300 {
            let before = states.clone();
            let model_before = model.clone();
            for _ in 0..rng.usize(..8) {
                let new = state(rng.i32(0..2));
                if model.is_empty() || rng.u8(..4) == 0 {
                    states.push(new.clone());
                    model.push(new);
                } else {
                    let index = rng.usize(..model.len());
                    *states.get_mut(index).unwrap() = new.clone();
                    model[index] = new;
                }
            }
            assert!(states.iter().eq(&model) && before.iter().eq(&model_before));
            assert_eq!(states.len(), model.len());
            assert_eq!(states.get(model.len()), None);
            let differing = (0..model.len()).filter(|index| model.get(*index) != model_before.get(*index));
            assert_eq!(Vec::from_iter(states.changed_since(&before)), Vec::from_iter(differing));
        }
    }

    #[test]
    fn a_change_to_one_partition_copies_only_its_chunk() {
        let mut before = PartitionStates::default();
        (0..10_000).for_each(|_| before.push(state(0)));
        let mut after = before.clone();
        *after.get_mut(5000).unwrap() = state(1);
        let copied = before.iter().zip(&after).filter(|(old, new)| !std::ptr::eq(*old, *new));
        assert_eq!(copied.count(), CHUNK_LEN);
    }
}
