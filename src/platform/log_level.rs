//! The level of the process's log, which an operator can change while a node runs.
//!
//! Only the `ottla` program has one. An embedded broker logs to its host's subscriber, which it must not
//! touch.

use std::sync::OnceLock;

use parking_lot::Mutex;
use tracing::Level;

static INSTALLED: OnceLock<LogLevel> = OnceLock::new();

/// The handle on the filter of the process's log. It has two inputs: `logging.level`, and the level of
/// Kafka's `root` logger. The one that was changed last applies.
pub struct LogLevel {
    set_filter: Box<dyn Fn(Level) + Send + Sync>,
    levels: Mutex<Levels>,
}

struct Levels {
    configured: Level,
    root_logger: Option<Level>,
}

impl Levels {
    fn effective(&self) -> Level {
        self.root_logger.unwrap_or(self.configured)
    }
}

impl LogLevel {
    /// Makes the level changeable. `set_filter` must change the filter of the global subscriber, which is
    /// now at `configured`.
    pub fn install(configured: Level, set_filter: impl Fn(Level) + Send + Sync + 'static) {
        INSTALLED.get_or_init(|| Self {
            set_filter: Box::new(set_filter),
            levels: Mutex::new(Levels { configured, root_logger: None }),
        });
    }

    /// Returns `None` in a process that only embeds a broker.
    pub fn installed() -> Option<&'static Self> {
        INSTALLED.get()
    }

    pub fn current(&self) -> Level {
        self.levels.lock().effective()
    }

    /// Follows `logging.level`. A value that is the same as before leaves the `root` logger's level alone.
    pub fn set_configured(&self, configured: Level) {
        self.change(|levels| {
            if levels.configured != configured {
                *levels = Levels { configured, root_logger: None };
            }
        });
    }

    /// Sets the level of the `root` logger. With `None`, `logging.level` applies again.
    pub fn set_root_logger(&self, level: Option<Level>) {
        self.change(|levels| levels.root_logger = level);
    }

    fn change(&self, change: impl FnOnce(&mut Levels)) {
        let mut levels = self.levels.lock();
        let before = levels.effective();
        change(&mut levels);
        let after = levels.effective();
        if after != before {
            // The line is printed under the more verbose of the two levels, so that a log which falls silent
            // says why.
            (self.set_filter)(before.max(after));
            tracing::warn!("the log level changes from {before} to {after}");
            (self.set_filter)(after);
        }
    }
}
