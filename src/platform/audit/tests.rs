//! Tests of what the audit log writes, on a paused clock.

use std::net::Ipv4Addr;

use serde_json::Value;

use super::*;
use crate::platform::CapturedLog;

fn actor(user: &str, address: u32) -> Actor {
    Actor::new(Some(user), Ipv4Addr::from_bits(address).into(), b"client")
}

fn read_of(topic: impl std::fmt::Display) -> AuditEvent {
    AuditEvent::new("Read", "Topic", topic)
}

fn total_count(lines: &[Value]) -> u64 {
    lines.iter().map(|line| line["count"].as_u64().unwrap()).sum()
}

async fn run_for(audit: &AuditLog, seconds: u64) {
    let _ = tokio::time::timeout(Duration::from_secs(seconds), audit.run()).await;
}

#[tokio::test(start_paused = true)]
async fn the_count_of_a_burst_is_written_when_the_burst_simply_ends() {
    let log = CapturedLog::start();
    let audit = AuditLog::default();
    for attempt in 1..=1000 {
        audit.record_limited(&actor("ann", 1), &read_of("orders").with(attempt), AuditOutcome::Denied);
    }
    assert_eq!(total_count(&log.take()), 1);

    run_for(&audit, 100).await;
    let lines = log.take();
    assert_eq!(lines.len(), 1);
    let fields = ["principal", "address", "object", "detail"].map(|field| lines[0][field].as_str().unwrap());
    assert_eq!(fields, ["User:ann", "0.0.0.1", "Topic:orders", "1000"]);
    assert_eq!(lines[0]["count"], 999);
    assert!(!audit.is_limiting());
}

#[tokio::test(start_paused = true)]
async fn a_flood_from_one_address_hides_nobody_else() {
    let log = CapturedLog::start();
    let audit = AuditLog::default();
    for number in 0..5000 {
        audit.record_limited(&actor(&format!("user{number}"), 1), &read_of(number), AuditOutcome::Denied);
    }
    let flood = log.take();
    assert!(flood.len() <= 121, "{}", flood.len());

    audit.record_limited(&actor("bob", 2), &read_of("orders"), AuditOutcome::Denied);
    assert_eq!(log.take()[0]["principal"], "User:bob");
    audit.flush();
    assert_eq!(total_count(&flood) + total_count(&log.take()), 5000);
}

#[tokio::test(start_paused = true)]
async fn a_flood_from_many_addresses_takes_bounded_room_and_is_counted_in_full() {
    let log = CapturedLog::start();
    let audit = AuditLog::default();
    for number in 0..10_000 {
        audit.record_limited(&actor("ann", number), &read_of(number), AuditOutcome::Denied);
    }
    audit.flush();
    let lines = log.take();
    assert!(lines.len() <= 1502, "{}", lines.len());
    assert_eq!(total_count(&lines), 10_000);
    assert!(lines.iter().any(|line| line["address"] == "*"));
}

#[test]
fn a_large_change_is_written_whole_on_bounded_lines() {
    let log = CapturedLog::start();
    let event = (0..10_000).fold(AuditEvent::new("ElectLeaders", "Topic", "orders"), AuditEvent::with);
    AuditLog::default().record_change(&actor("ann", 1), &event);
    let lines = log.take();
    let details: Vec<_> = lines.iter().map(|line| line["detail"].as_str().unwrap()).collect();
    assert!(details.iter().all(|detail| detail.len() <= 1000));
    assert!(details.join(", ").split(", ").map(|item| item.parse::<i32>().unwrap()).eq(0..10_000));
}

#[test]
fn a_clients_text_is_escaped_and_cut() {
    let log = CapturedLog::start();
    let event = AuditEvent::new("DeleteGroup", "Group", "x".repeat(30_000)).with("one\ntwo");
    AuditLog::default().record_change(&actor("é\u{1b}[2J\u{9b}\u{202e}", 1), &event);
    let lines = log.take();
    assert_eq!(lines.len(), 1);
    assert_eq!(lines[0]["principal"], r"User:é\u{1b}[2J\u{9b}\u{202e}");
    assert_eq!(lines[0]["detail"], r"one\ntwo");
    assert_eq!(lines[0]["object"].as_str().unwrap(), format!("Group:{}...", "x".repeat(294)));
}
