//! Decides when a Produce request with many batches must let other tasks run.
//!
//! A pause has a price: the journal's round starts during it, so the batches after it wait for a second sync.
//! The work for an uncompressed batch is bounded by its size, so a request with few bytes never pauses,
//! however slow the machine is at that moment. A few compressed bytes can be much work, so only the clock
//! bounds those.

use std::time::Duration;

use tokio::time::Instant;

use crate::types::Codec;

/// How long a request may work before it yields. A connection's run of pipelined requests gets as long.
const TIME_SLICE: Duration = Duration::from_millis(5);
/// The clock is read after this many bytes of uncompressed batches.
const UNTIMED_BYTES: usize = 1 << 20;
/// A batch counts as at least this many bytes, for the work that does not depend on its size.
const MIN_BATCH_BYTES: usize = 2 << 10;

/// The work that a request has done since it began or last yielded.
pub(super) struct AppendTimeSlice {
    began_at: Instant,
    /// The bytes that have been counted since the clock was last read.
    untimed_bytes: usize,
}

impl AppendTimeSlice {
    pub fn begin() -> Self {
        Self { began_at: Instant::now(), untimed_bytes: 0 }
    }

    /// Counts one batch. `codec` is `None` if the batch's header is unreadable or names an unknown codec.
    pub fn count_batch(&mut self, bytes: usize, codec: Option<Codec>) {
        let is_compressed = codec.is_some_and(|codec| codec != Codec::None);
        self.untimed_bytes += if is_compressed { UNTIMED_BYTES } else { bytes.max(MIN_BATCH_BYTES) };
    }

    /// Whether the request must yield before its next batch.
    pub fn is_over(&mut self) -> bool {
        if self.untimed_bytes < UNTIMED_BYTES {
            return false;
        }
        self.untimed_bytes = 0;
        self.began_at.elapsed() > TIME_SLICE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many such batches fit into a time slice, if each one takes `each`.
    async fn batches_in_a_slice(bytes: usize, codec: Codec, each: Duration) -> usize {
        let mut slice = AppendTimeSlice::begin();
        let mut count = 0;
        while !slice.is_over() {
            slice.count_batch(bytes, Some(codec));
            tokio::time::advance(each).await;
            count += 1;
        }
        count
    }

    #[tokio::test(start_paused = true)]
    async fn a_time_slice_holds_hundreds_of_small_batches_but_few_large_or_slow_compressed_ones() {
        let slow = Duration::from_millis(3);
        assert_eq!(batches_in_a_slice(1100, Codec::None, slow).await, 512);
        assert_eq!(batches_in_a_slice(1 << 20, Codec::None, slow).await, 2);
        assert_eq!(batches_in_a_slice(100, Codec::Zstd, slow).await, 2);
        assert_eq!(batches_in_a_slice(100, Codec::Zstd, Duration::from_micros(10)).await, 501);
    }
}
