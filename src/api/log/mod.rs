//! Requests that write, read or cut a partition's log.

pub mod delete_records;
pub mod fetch;
mod fetch_response;
mod fetch_session;
pub mod list_offsets;
pub mod offset_for_leader_epoch;
mod pipeline;
pub mod produce;
mod unpacking;

pub use fetch_session::Sessions;
pub use unpacking::Unpacking;
