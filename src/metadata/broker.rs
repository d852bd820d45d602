//! A broker's registration.

use crate::config::Address;
use crate::protocol::{message, variants};
use crate::types::Id;

message! {
    #[derive(PartialEq, Eq)]
    pub struct Broker {
        /// Rises with each registration.
        pub epoch: i64,
        pub standing: Standing,
        pub process: Process,
    }

    /// What a broker says of itself.
    #[derive(PartialEq, Eq)]
    pub struct Process {
        /// Drawn at each start.
        pub incarnation: Id,
        pub directory: Id,
        pub rack: Option<String>,
        /// For clients, by listener name.
        pub endpoints: Vec<(String, Address)>,
        /// The name of the one that other brokers use.
        pub peer_listener: String,
    }
}

/// Only an active broker leads, is in sync, or is shown to clients. Kafka calls all others fenced.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// Registered, and recovering its logs.
    Starting,
    Active,
    /// Taken for dead, until its next heartbeat.
    Silent,
    /// It has said that it is stopping, so a late heartbeat does not bring it back.
    Stopped,
}

variants!(Standing { 0 => Starting, 1 => Active, 2 => Silent, 3 => Stopped });

impl Broker {
    /// One of an imported cluster's, until its own imported directory registers.
    pub fn imported() -> Self {
        let (incarnation, directory, rack, endpoints, peer_listener) = Default::default();
        Self {
            epoch: 0,
            standing: Standing::Stopped,
            process: Process { incarnation, directory, rack, endpoints, peer_listener },
        }
    }

    pub fn is_active(&self) -> bool {
        self.standing == Standing::Active
    }

    pub fn endpoint(&self, listener: &str) -> Option<&Address> {
        self.process.endpoints.iter().find(|(name, _)| name == listener).map(|(_, address)| address)
    }

    pub fn peer_address(&self) -> Option<&Address> {
        self.endpoint(&self.process.peer_listener)
    }
}
