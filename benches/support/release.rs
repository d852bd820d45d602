//! Builds the program that users install.
//!
//! The binary that `cargo bench` builds is a different one. Cargo gives it the features of the development
//! dependencies too, and with tokio's `test-util` the runtime has a clock that tests can pause.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;

/// Builds ottla with the profile, features and flags of `cargo install --locked --path .`, and returns its
/// path.
pub fn build() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--release", "--locked", "--bin", "ottla"]);
    cargo.arg("--message-format=json-render-diagnostics");
    cargo.current_dir(env!("CARGO_MANIFEST_DIR")).stderr(Stdio::inherit());
    // Cargo sets these for a benchmark. A build script that watches them would rebuild its crate.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    let output = cargo.output().unwrap();
    assert!(output.status.success(), "the release build has failed");
    let messages = String::from_utf8(output.stdout).unwrap();
    let executable = |line: &str| {
        let message: Value = serde_json::from_str(line).ok()?;
        message["executable"].as_str().map(PathBuf::from)
    };
    messages.lines().rev().find_map(executable).expect("cargo names the program that it has built")
}
