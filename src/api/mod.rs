//! Serves Kafka's protocol as a front end to the broker: it turns each request into `broker` operations, and
//! their results into a response.
//!
//! This folder only translates. It knows the versions of each API and Kafka's habits in ordering a response,
//! and leaves ACLs, quotas and all state to `broker`. [`table`] lists the APIs, and ApiVersions, dispatch and
//! docs/compatibility.md all come from that list.
//!
//! Each API has one file, with three items. `VERSIONS` is the range that is served. `SHAPE` is the request's
//! layout on the wire, against which a body is checked before it is decoded. `handle` is the handler. The
//! file's comment names the versions that change what the handler does.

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
mod request_body;
mod request_cost;
mod response;
mod security;
mod share;
mod streams;
mod table;
mod telemetry;
#[cfg(test)]
mod tests;
mod transaction;

pub use self::dispatch::KafkaApis;

/// Kafka's name for an API that ottla serves.
pub fn served_api_name(key: i16) -> Option<&'static str> {
    table::API_INFOS.iter().find(|info| info.key == key).map(|info| info.name)
}
