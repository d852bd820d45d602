//! Handles the requests that append to a partition's log, read it, or delete its oldest records.

pub mod delete_records;
pub mod fetch;
mod fetch_response;
pub mod list_offsets;
pub mod offset_for_leader_epoch;
pub mod produce;
#[cfg(test)]
mod produce_codec_tests;
mod produce_request;
mod produce_response;
