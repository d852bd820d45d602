//! Handles the requests of share groups (KIP-932): membership, fetching and acknowledging, and their offsets.

pub mod alter_share_group_offsets;
pub mod delete_share_group_offsets;
pub mod describe_share_group_offsets;
mod session;
pub mod share_acknowledge;
pub mod share_fetch;
pub mod share_group_describe;
pub mod share_group_heartbeat;

/// Whether a member id has a length that Kafka allows. Clients use a UUID.
fn is_valid_member_id(member_id: &str) -> bool {
    (1..=36).contains(&member_id.chars().count())
}
