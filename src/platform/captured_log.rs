//! Lets a test read the lines that its own thread logs.

use std::io;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use serde_json::Value;
use tracing::Dispatch;
use tracing::subscriber::DefaultGuard;
use tracing_subscriber::prelude::*;

/// While only one subscriber exists, `tracing` lets the first thread that reaches a log statement decide
/// whether it is enabled, and another test's thread would disable it. This second subscriber prevents that.
static SECOND_SUBSCRIBER: LazyLock<Dispatch> =
    LazyLock::new(|| Dispatch::new(tracing_subscriber::registry()));

#[derive(Default)]
struct Buffer(Mutex<Vec<u8>>);

impl io::Write for &Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Collects this thread's log in the JSON format, until it is dropped.
pub struct CapturedLog {
    buffer: Arc<Buffer>,
    _guard: DefaultGuard,
}

impl CapturedLog {
    pub fn start() -> Self {
        LazyLock::force(&SECOND_SUBSCRIBER);
        let buffer = Arc::new(Buffer::default());
        let lines = tracing_subscriber::fmt::layer().with_writer(buffer.clone()).json().flatten_event(true);
        let guard = tracing::subscriber::set_default(tracing_subscriber::registry().with(lines));
        Self { buffer, _guard: guard }
    }

    /// Removes and returns the lines that have been logged so far.
    pub fn take(&self) -> Vec<Value> {
        let bytes = std::mem::take(&mut *self.buffer.0.lock());
        String::from_utf8(bytes).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// As [`Self::take`], and returns only each line's message.
    pub fn take_messages(&self) -> Vec<String> {
        self.take().iter().map(|line| line["message"].as_str().unwrap().to_owned()).collect()
    }
}
