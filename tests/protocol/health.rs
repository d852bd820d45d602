//! Runs the commands that tell a cluster's health against a real broker, and against servers that are frozen.

use std::net::TcpListener;
use std::process::{Command, Output};

use serde_json::{Value, json};

use super::*;

fn run(servers: &str, args: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_ottla")).args(args).args(["-b", servers]).output().unwrap()
}

/// A server that accepts connections and reads nothing, as the kernel does for a frozen process.
fn frozen_server() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

#[test]
fn status_shows_what_the_node_reports_of_itself() {
    let (broker, _connection) = with_topic(&[]);
    let output = run(&broker.address().to_string(), &["cluster", "status", "--json"]);
    assert!(output.status.success(), "{output:?}");
    let status: Value = serde_json::from_slice(&output.stdout).unwrap();
    let node = &status["nodes"][0];
    assert_eq!(node["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!([&node["state"], &node["ready"], &node["leaders"]], [&json!("up"), &json!(true), &json!(3)]);
    assert_eq!(status["unknown"], json!([]));
    assert_eq!(super::metrics::metric(&broker, "ottla_ready"), Some(1.0));
}

#[test]
fn a_frozen_first_bootstrap_server_does_not_cost_the_timeout() {
    let (broker, _connection) = with_topic(&[]);
    let (_listener, frozen) = frozen_server();
    let began = Instant::now();
    let output = run(&format!("{frozen},{}", broker.address()), &["topic", "list", "--timeout", "60s"]);
    assert!(output.status.success() && began.elapsed() < Duration::from_secs(30), "{output:?}");
}

#[test]
fn a_timeout_is_not_taken_for_a_broker_that_does_not_run() {
    let (listener, address) = frozen_server();
    let complaint =
        || String::from_utf8(run(&address, &["topic", "list", "--timeout", "200ms"]).stderr).unwrap();
    let frozen = complaint();
    assert!(frozen.contains("accepts connections but does not respond"), "{frozen}");
    assert!(!frozen.contains("start a broker"), "{frozen}");
    drop(listener);
    assert!(complaint().contains("start a broker"));
}
