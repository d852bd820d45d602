//! Handles the requests about brokers, leader elections, reassignments and the controller quorum.

pub mod add_raft_voter;
pub mod alter_partition_reassignments;
pub mod describe_cluster;
pub mod describe_quorum;
pub mod elect_leaders;
pub mod list_partition_reassignments;
pub mod remove_raft_voter;
pub mod unregister_broker;
pub mod unregister_controller;
