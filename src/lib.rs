//! A small, fast broker that speaks the Kafka protocol.
//!
//! This library starts that broker inside a Rust program: see [`Broker`]. The `ottla` program, its
//! settings and its guarantees are described in the README.

mod api;
mod backup;
mod broker;
mod cli;
mod client;
mod config;
mod controller;
mod coordinator;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;
mod group;
mod http;
mod import;
mod membership;
mod metadata;
mod network;
mod node;
mod platform;
mod protocol;
mod quorum;
mod records;
mod recover;
mod remote;
mod replication;
mod security;
mod share;
#[cfg(test)]
mod simulation;
mod storage;
#[cfg(test)]
mod testing;
mod transaction;
mod types;

#[doc(hidden)]
pub use cli::main;
pub use node::{Broker, Builder, Error};

#[cfg(doctest)]
#[doc = include_str!("../docs/embedding.md")]
struct EmbeddingGuide;
