//! Handles the requests of streams groups (KIP-1071).

pub mod streams_group_describe;
pub mod streams_group_heartbeat;
pub mod topology_description_update;
