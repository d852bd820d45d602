//! Runs the `ottla` program as a child process.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};

/// A running broker process, which is killed when this is dropped.
pub struct Process {
    child: Child,
    pub banner: String,
}

pub fn ottla() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ottla"));
    command.env_clear();
    command
}

impl Process {
    /// Returns once the broker has said that it is ready.
    pub fn start(command: &mut Command) -> Self {
        let mut process =
            Self { child: command.stdout(Stdio::piped()).spawn().unwrap(), banner: String::new() };
        let mut output = BufReader::new(process.child.stdout.take().unwrap());
        while !process.banner.contains("Durability") {
            assert_ne!(output.read_line(&mut process.banner).unwrap(), 0, "the broker did not start");
        }
        process
    }

    /// What the broker printed after `label`.
    pub fn printed(&self, label: &str) -> &str {
        self.banner
            .lines()
            .find_map(|line| line.trim().strip_prefix(label)?.strip_prefix(':'))
            .unwrap()
            .trim()
    }

    pub fn signal(mut self, signal: Signal) -> ExitStatus {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self.child.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
