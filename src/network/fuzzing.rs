//! The fuzz target for the request reader: frames of any size, cut into reads of any size, must come out as
//! they went in.

use std::io::{self, ErrorKind};
use std::sync::{Arc, LazyLock};

use bytes::BufMut;

use super::MemoryBudget;
use super::request_reader::RequestReader;
use super::stream::ByteSource;
use crate::config::Config;

const MAX_FRAME_BYTES: usize = 5 << 20;

/// A byte source that returns reads of the given sizes, with a `WouldBlock` before each.
struct ScriptedSource<'a, S> {
    bytes: &'a [u8],
    sizes: S,
    is_drained: bool,
}

impl<S: Iterator<Item = usize>> ByteSource for ScriptedSource<'_, S> {
    async fn readable(&self) -> io::Result<()> {
        Ok(())
    }

    fn try_read(&mut self, buffer: &mut impl BufMut) -> io::Result<usize> {
        assert!(buffer.has_remaining_mut(), "a read of nothing would look like the end");
        self.is_drained = !self.is_drained;
        if self.is_drained {
            return Err(ErrorKind::WouldBlock.into());
        }
        let len =
            self.sizes.next().unwrap_or(usize::MAX).max(1).min(self.bytes.len()).min(buffer.remaining_mut());
        buffer.put_slice(self.bytes.split_off(..len).expect("it is no longer than they are"));
        Ok(len)
    }
}

/// Runs one fuzz input. Its first byte picks the budget and how frames are taken, and each later pair of
/// bytes encodes a size. The first four sizes are those of the frames, and the rest are those of the reads.
pub fn cut_frames(script: &[u8]) {
    static BUDGETS: LazyLock<[Arc<MemoryBudget>; 3]> = LazyLock::new(|| {
        ["1", "3000000", "-1"]
            .map(|bytes| MemoryBudget::new(&Config::with(&[("queued.max.request.bytes", bytes)]).broker))
    });
    let Some((mode, script)) = script.split_first() else { return };
    let mut sizes = script.as_chunks().0.iter().map(|[digits, scale]| {
        (usize::from(*digits) << (scale & 15)).saturating_sub(usize::from(scale >> 4))
    });
    let lens: Vec<_> = sizes.by_ref().take(4).collect();
    let mut bytes = Vec::new();
    for (fill, len) in (1..).zip(&lens) {
        bytes.put_u32(*len as u32);
        bytes.put_bytes(fill, *len);
    }
    let mut source = ScriptedSource { bytes: &bytes, sizes, is_drained: false };
    let mut inbound = RequestReader::new(&BUDGETS[usize::from(mode % 3)], (MAX_FRAME_BYTES, ""));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    for (fill, len) in (1..).zip(lens) {
        while inbound.peek() == Ok(None) {
            runtime.block_on(inbound.fill(&mut source)).unwrap();
            assert!(!inbound.ended);
        }
        if len > MAX_FRAME_BYTES {
            return assert!(inbound.peek().is_err());
        }
        let frame =
            if mode >> (3 + fill) & 1 == 0 { inbound.take_borrowed() } else { inbound.take_owned().0 };
        assert!(frame == vec![fill; len]);
    }
}
