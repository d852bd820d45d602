//! The balancer's tables, which have a cell for each pair of brokers, or for each topic on each broker.

use std::ops::{Index, IndexMut};

/// A table of a fixed size, indexed by `(row, column)`.
pub(super) struct Grid<T> {
    columns: usize,
    cells: Vec<T>,
}

impl<T: Clone + Default> Grid<T> {
    pub fn new(rows: usize, columns: usize) -> Self {
        Self { columns, cells: vec![T::default(); rows * columns] }
    }
}

impl<T> Index<(usize, usize)> for Grid<T> {
    type Output = T;

    fn index(&self, (row, column): (usize, usize)) -> &T {
        debug_assert!(column < self.columns);
        &self.cells[row * self.columns + column]
    }
}

impl<T> IndexMut<(usize, usize)> for Grid<T> {
    fn index_mut(&mut self, (row, column): (usize, usize)) -> &mut T {
        debug_assert!(column < self.columns);
        &mut self.cells[row * self.columns + column]
    }
}

/// A topic's row in [`TopicCounts`]. A topic with one partition has none, because it cannot be spread.
pub(super) type TopicRow = Option<usize>;

/// How many replicas, or how many preferred leaders, each topic has on each broker.
pub(super) struct TopicCounts(Grid<i32>);

impl TopicCounts {
    pub fn new(rows: usize, brokers: usize) -> Self {
        Self(Grid::new(rows, brokers))
    }

    pub fn get(&self, topic: TopicRow, broker: usize) -> i32 {
        topic.map_or(0, |row| self.0[(row, broker)])
    }

    pub fn add(&mut self, topic: TopicRow, broker: usize, change: i32) {
        if let Some(row) = topic {
            self.0[(row, broker)] += change;
        }
    }

    /// How many more the topic has on `from`, which has at least one, than on `to`. Moving one spreads the
    /// topic better if this is 2 or more, and worse if it is 0 or less.
    pub fn surplus(&self, topic: TopicRow, from: usize, to: usize) -> i32 {
        topic.map_or(1, |row| self.0[(row, from)] - self.0[(row, to)])
    }
}
