//! Requests that write, read or cut a partition's log.

pub mod delete_records;
pub mod fetch;
mod fetch_response;
pub mod list_offsets;
pub mod offset_for_leader_epoch;
pub mod produce;
