//! A broker's registration: its broker epoch, whether it is fenced, and where it can be reached.

use crate::config::Address;
use crate::protocol::{message, variants};
use crate::types::Id;

message! {
    /// What the metadata holds about one broker, from its registration until it registers again or is
    /// unregistered (KIP-631).
    #[derive(PartialEq, Eq)]
    pub struct BrokerRegistration {
        /// The broker epoch, which rises with each registration. Kafka uses the offset of the registration
        /// record. Here it is one more than the index of the image on which the registration was decided.
        pub epoch: i64,
        pub state: BrokerState,
        pub process: BrokerProcess,
    }

    /// What a broker process says about itself when it registers.
    #[derive(PartialEq, Eq)]
    pub struct BrokerProcess {
        /// A random id that the process draws at its start.
        pub incarnation_id: Id,
        /// The id of the broker's data directory. A new id shows that the disk was replaced.
        pub directory_id: Id,
        pub rack: Option<String>,
        /// The advertised address of each listener, with the listener's name.
        pub endpoints: Vec<(String, Address)>,
        /// The name of the listener in `endpoints` that other brokers connect to.
        pub inter_broker_listener: String,
    }
}

/// Whether a broker is fenced, and why. Only an unfenced broker may lead, be in an ISR, or be shown to
/// clients.
///
/// Kafka's registration has a `fenced` flag instead, which would be set in all three other states. Kafka's
/// own `BrokerState` is a different thing: the broker's local view of its lifecycle.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BrokerState {
    /// Registered, and fenced until a heartbeat says that the broker has recovered its logs.
    Starting,
    /// Serving, with a live session at the controller.
    Unfenced,
    /// Fenced because its session expired or its port refused connections. Its next heartbeat unfences it.
    Fenced,
    /// Fenced by a controlled shutdown. A late heartbeat does not unfence the broker: it must register again.
    ShutDown,
}

variants!(BrokerState { 0 => Starting, 1 => Unfenced, 2 => Fenced, 3 => ShutDown });

impl BrokerRegistration {
    /// The placeholder for a broker of a cluster that was imported from Kafka. It stands until that broker
    /// registers with its imported data directory.
    pub fn imported() -> Self {
        let process = BrokerProcess {
            incarnation_id: Id::NONE,
            directory_id: Id::NONE,
            rack: None,
            endpoints: Vec::new(),
            inter_broker_listener: String::new(),
        };
        Self { epoch: 0, state: BrokerState::ShutDown, process }
    }

    pub fn is_unfenced(&self) -> bool {
        self.state == BrokerState::Unfenced
    }

    /// The advertised address of the listener with this name, if the broker has such a listener.
    pub fn endpoint(&self, listener: &str) -> Option<&Address> {
        self.process.endpoints.iter().find(|(name, _)| name == listener).map(|(_, address)| address)
    }

    /// The address at which other brokers reach this broker.
    pub fn inter_broker_address(&self) -> Option<&Address> {
        self.endpoint(&self.process.inter_broker_listener)
    }
}
