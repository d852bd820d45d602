//! A running node without its sockets, offered as typed operations that take a principal and plain values.
//!
//! [`BrokerServer`] wires the node's parts together, and starts and stops them. A front end, such as the
//! Kafka protocol in `api`, makes a [`RequestContext`] for each request and calls the operations on it. Every
//! operation checks the principal's ACLs and applies its quotas, and a front end has no other way to the
//! node's state.

mod add_partitions;
mod audit;
mod authorizer;
mod auto_create;
pub mod backup_requests;
mod broker_channel;
mod context;
mod controller_gateway;
mod decompression;
mod dynamic_settings;
mod fetch_sessions;
mod group_import;
mod lanes;
mod marker_gate;
mod monitoring;
mod node_requests;
pub mod operations;
mod queues;
mod referrals;
pub mod required_acls;
mod server;
mod telemetry;
mod tiering;
mod transaction_markers;

pub use self::context::RequestContext;
pub use self::controller_gateway::ControllerResponse;
pub use self::dynamic_settings::{DynamicSettings, ReconfigureRequest};
pub use self::fetch_sessions::SessionRequest;
pub use self::lanes::query_each;
pub use self::monitoring::{Monitor, PartitionHealth};
pub use self::node_requests::serve_node_request;
pub use self::queues::{FetchedRecords, ShareFetchLimits};
pub use self::server::{BrokerServer, Environment};
