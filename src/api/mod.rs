//! Kafka's protocol as a front end to the broker: it turns each request into `broker` operations, and their results into
//! a response.
//!
//! This folder only translates. It knows the versions of each API and Kafka's habits in ordering a response, and leaves
//! ACLs, quotas and all state to `broker`. There is one file for each API, with its versions, its shape and its handler.
//! [`table`] lists them, and ApiVersions, dispatch and docs/compatibility.md all come from that list.

mod admin;
mod api_info;
mod api_versions;
mod call;
mod cluster;
mod convert;
mod dispatch;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod group;
mod log;
mod metadata;
mod prelude;
mod request_cost;
mod response;
mod security;
mod table;
#[cfg(test)]
mod tests;
mod transaction;

pub use self::dispatch::KafkaApis;
