//! Handles the two requests with which clients send their own metrics (KIP-714).

pub mod get_telemetry_subscriptions;
pub mod push_telemetry;
