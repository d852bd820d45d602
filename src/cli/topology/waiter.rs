//! The polling behind `--wait`, and its progress on standard error.
//!
//! A wait has no deadline. It outlasts restarts of brokers and controllers, and says what it is waiting for.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use crate::cli::output::{Progress, note};
use crate::client::ClientResult;

const MIN_PAUSE: Duration = Duration::from_millis(400);
const MAX_PAUSE: Duration = Duration::from_secs(4);
/// The time between two lines of progress without a terminal, and between two obstacles anywhere.
const LINE_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Waiter {
    progress: Progress,
    next_poll: Instant,
    next_line: Instant,
    next_obstacle: Instant,
    last_obstacle: Option<String>,
}

impl Waiter {
    pub fn start() -> Self {
        let now = Instant::now();
        Self {
            progress: Progress::start(true),
            next_poll: now,
            next_line: now,
            next_obstacle: now,
            last_obstacle: None,
        }
    }

    /// Pauses unless this is the first call, and then repeats `read` until it succeeds or fails for good.
    pub async fn poll<T>(&mut self, mut read: impl AsyncFnMut() -> ClientResult<T>) -> ClientResult<T> {
        loop {
            tokio::time::sleep_until(self.next_poll.into()).await;
            let began = Instant::now();
            match read().await {
                Err(error) if error.is_retriable => {
                    self.next_poll = Instant::now() + MIN_PAUSE;
                    self.explain(Some(format!("Still waiting, but the cluster cannot be read: {error}.")));
                }
                outcome => {
                    // A large cluster takes long to describe, so it is asked less often.
                    self.next_poll = Instant::now() + (began.elapsed() * 3).clamp(MIN_PAUSE, MAX_PAUSE);
                    return outcome;
                }
            }
        }
    }

    /// Shows how far the work has come: in one rewritten line on a terminal, and otherwise now and then.
    pub fn show(&mut self, summary: String) {
        if io::stderr().is_terminal() {
            self.progress.update(|| summary);
        } else if Instant::now() >= self.next_line {
            self.next_line = Instant::now() + LINE_INTERVAL;
            note(summary);
        }
    }

    /// Prints what holds the work up, unless that has just been said.
    pub fn explain(&mut self, obstacle: Option<String>) {
        if obstacle == self.last_obstacle || Instant::now() < self.next_obstacle {
            return;
        }
        if let Some(text) = &obstacle {
            // Dropping the old progress line erases it.
            self.progress = Progress::start(true);
            self.next_obstacle = Instant::now() + LINE_INTERVAL;
            note(text);
        }
        self.last_obstacle = obstacle;
    }
}
