//! A broker's registration: its broker epoch, whether it is fenced, and where it can be reached.

use super::MetadataImage;
use crate::config::Address;
use crate::protocol::{message, variants};
use crate::types::{ClusterLevel, Id, NodeId};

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
        /// The name of the listener on which this broker connects to other brokers. It is in `endpoints`.
        pub inter_broker_listener: String,
    } + tagged {
        /// `None` if the broker, or the controller that registered it, runs the first release.
        10 => pub release: Option<Release>,
    }

    /// The release of ottla that a node runs.
    #[derive(PartialEq, Eq, Default)]
    pub struct Release {
        pub version: String,
        /// The highest cluster level that the release supports.
        pub newest_level: ClusterLevel,
    }
}

impl Release {
    /// The release of this program.
    pub fn current() -> Self {
        Self { version: env!("CARGO_PKG_VERSION").into(), newest_level: ClusterLevel::NEWEST }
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
            release: None,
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

    /// The address of this broker's own inter-broker listener. To connect to it from another broker, use
    /// [`MetadataImage::inter_broker_route`].
    pub fn inter_broker_address(&self) -> Option<&Address> {
        self.endpoint(&self.process.inter_broker_listener)
    }
}

impl MetadataImage {
    /// The address at which the broker `from` reaches the broker `to`, or `None` if `to` is fenced.
    ///
    /// As in Kafka, it is the listener of `to` that has the name of the inter-broker listener of `from`,
    /// because `from` speaks that listener's security protocol. So the brokers can change to another listener
    /// one at a time. If `to` has no listener of that name, its own inter-broker listener is used.
    pub fn inter_broker_route(&self, from: NodeId, to: NodeId) -> Option<&Address> {
        let target = self.unfenced_broker(to)?;
        let same_name =
            self.brokers.get(&from).and_then(|it| target.endpoint(&it.process.inter_broker_listener));
        same_name.or(target.inter_broker_address())
    }
}
