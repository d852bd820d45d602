//! Derives this node's place in its cluster from the settings: its roles, where the controllers are, and
//! where other nodes reach it. A combination that cannot work stops the start, with a message that names the
//! remedy.

mod own_entry;

use std::collections::BTreeMap;

use super::{Address, BrokerConfig, Listener};
use crate::platform::sys;
use crate::types::NodeId;

/// The validated settings that concern other nodes.
#[derive(Debug, Clone)]
pub struct ClusterConfig {
    pub is_broker: bool,
    pub is_controller: bool,
    /// This node's first controller listener, whose address is the one in `controller.quorum.voters`. A
    /// standalone node needs none.
    pub controller_listener: Option<Listener>,
    /// The controller listeners after the first. They let the nodes move to another listener one at a time.
    pub other_controller_listeners: Vec<Listener>,
    /// The name of the listener on which this node connects to controllers. It is empty if the settings name
    /// none.
    pub controller_listener_name: String,
    /// The parsed `controller.quorum.voters`.
    pub voters: BTreeMap<NodeId, Address>,
    /// The controllers to contact at startup: the voters, or else the bootstrap servers. The list is empty if
    /// this node is the only controller named, and so can form a cluster by itself.
    pub bootstrap_controllers: Vec<Address>,
    /// The name of the inter-broker listener.
    pub inter_broker_listener: String,
}

impl ClusterConfig {
    pub(super) fn new(
        config: &BrokerConfig,
        listeners: &[Listener],
        controller_listeners: Vec<Listener>,
    ) -> Result<Self, String> {
        let mut controller_listeners = controller_listeners.into_iter();
        let controller_listener = controller_listeners.next();
        let controller_listener_name = controller_listener
            .as_ref()
            .map(|listener| &listener.name)
            .or(config.controller_listener_names.first())
            .map(|name| name.to_ascii_uppercase())
            .unwrap_or_default();
        let has_role = |role: &str| config.roles.iter().any(|it| it == role);
        let is_broker = has_role("broker");
        let is_controller = has_role("controller");
        let voters = parse_voters(&config.voters)?;
        let mut bootstrap_controllers: Vec<_> = voters.values().cloned().collect();
        if voters.is_empty() {
            let servers = config.bootstrap_servers.iter().map(|server| reachable(server));
            bootstrap_controllers = servers
                .collect::<Result<_, _>>()
                .map_err(|why| format!("controller.quorum.bootstrap.servers: {why}"))?;
        }
        let is_only_itself = match &bootstrap_controllers[..] {
            [only] if voters.is_empty() => controller_listener.is_none() && only.is_loopback(),
            [_] => voters.contains_key(&config.node_id),
            _ => false,
        };
        if is_controller && is_only_itself {
            bootstrap_controllers.clear();
        }
        if config.inter_broker_listener.is_some() && config.inter_broker_protocol.is_some() {
            return Err(
                "inter.broker.listener.name and security.inter.broker.protocol are both set; keep one".into(),
            );
        }
        let inter_broker_listener =
            match config.inter_broker_listener.as_ref().or(config.inter_broker_protocol.as_ref()) {
                Some(name) => name.to_ascii_uppercase(),
                None => {
                    let usual = listeners.iter().find(|listener| listener.name == "PLAINTEXT");
                    usual.or(listeners.first()).map(|listener| listener.name.clone()).unwrap_or_default()
                }
            };
        let cluster = Self {
            is_broker,
            is_controller,
            controller_listener,
            other_controller_listeners: controller_listeners.collect(),
            controller_listener_name,
            voters,
            bootstrap_controllers,
            inter_broker_listener,
        };
        cluster.check(config, listeners)?;
        cluster.check_own_entry(config.node_id)?;
        Ok(cluster)
    }

    /// This node's controller listeners, in the order of `controller.listener.names`.
    pub fn controller_listeners(&self) -> impl Iterator<Item = &Listener> {
        self.controller_listener.iter().chain(&self.other_controller_listeners)
    }

    /// Whether `listener` is the name of one of this node's controller listeners.
    pub fn is_controller_listener(&self, listener: &str) -> bool {
        self.controller_listeners().any(|own| own.name == listener)
    }

    fn check(&self, config: &BrokerConfig, listeners: &[Listener]) -> Result<(), String> {
        let alone = self.is_standalone();
        let factors = [
            ("default.replication.factor", config.default_replication_factor),
            ("offsets.topic.replication.factor", config.offsets_replication_factor),
            ("transaction.state.log.replication.factor", config.transaction_replication_factor),
        ];
        Err(if !self.is_broker && !self.is_controller {
            "process.roles must name broker, controller or both".into()
        } else if self.is_broker && listeners.is_empty() {
            "listeners has none for clients; add one such as PLAINTEXT://127.0.0.1:9092".into()
        } else if self.is_controller && self.controller_listener.is_none() && !(alone && self.is_broker) {
            "a controller in a cluster needs a listener; add one such as CONTROLLER://:9093 to listeners, \
             and set controller.listener.names=CONTROLLER"
                .into()
        } else if !self.is_broker && !listeners.is_empty() {
            format!("process.roles has no broker; remove {:?} from listeners", listeners[0].name)
        } else if !self.is_controller && self.controller_listener.is_some() {
            "process.roles has no controller; remove the controller's listener from listeners".into()
        } else if !self.is_controller && self.bootstrap_controllers.is_empty() {
            "a broker needs controllers; set controller.quorum.voters or controller.quorum.bootstrap.servers"
                .into()
        } else if !self.is_controller && self.voters.contains_key(&config.node_id) {
            format!("controller.quorum.voters names node {}; add controller to process.roles", config.node_id)
        } else if self.is_broker && !alone && listeners.iter().all(|it| it.name != self.inter_broker_listener)
        {
            format!(
                "inter.broker.listener.name is {:?}; add that name to listeners",
                self.inter_broker_listener
            )
        } else if config.heartbeat_interval >= config.session_timeout {
            "broker.heartbeat.interval.ms must be below broker.session.timeout.ms".into()
        } else if let Some((name, _)) = factors.iter().find(|(_, factor)| alone && *factor > Some(1)) {
            format!("this node is on its own; set {name}=1, or give it controller.quorum.voters")
        } else {
            return Ok(());
        })
    }

    /// Whether this node is standalone: it has no controller listener and names no other controller, so no
    /// other node can join it.
    pub fn is_standalone(&self) -> bool {
        self.controller_listener.is_none() && self.bootstrap_controllers.is_empty()
    }

    /// Whether the settings imply that the cluster has at least one other node.
    pub(super) fn has_other_nodes(&self) -> bool {
        self.bootstrap_controllers.len() > 1 || !self.is_controller
    }

    /// Returns a warning if the inter-broker listener is advertised on loopback although the controllers are
    /// not. Kafka's sample settings advertise `localhost`, and that line is easily left in.
    pub(super) fn loopback_warning(&self, node: NodeId, listeners: &[Listener]) -> Option<String> {
        let address =
            self.address_of(node, listeners.iter().find(|it| it.name == self.inter_broker_listener)?);
        (self.has_other_nodes()
            && address.is_loopback()
            && !self.bootstrap_controllers.iter().all(Address::is_loopback))
        .then(|| {
            format!(
                "other brokers are sent to {address}; if they are on other machines, set \
                advertised.listeners"
            )
        })
    }

    /// Returns the address that this node registers for one of its listeners. Other nodes connect to that
    /// address, and give it to clients.
    pub fn address_of(&self, node: NodeId, listener: &Listener) -> Address {
        let as_voter = self.voters.get(&node).filter(|address| !address.is_wildcard());
        if let Some(address) = as_voter.filter(|_| self.controller_listener.as_ref() == Some(listener)) {
            return address.clone();
        }
        let configured = listener.advertised.as_ref().unwrap_or(&listener.bind);
        let host = match as_voter {
            _ if !configured.is_wildcard() => configured.host.clone(),
            Some(address) => address.host.clone(),
            None => sys::host_name(),
        };
        Address { host, port: if configured.port == 0 { listener.bind.port } else { configured.port } }
    }
}

fn reachable(text: &str) -> Result<Address, String> {
    match Address::parse(text)? {
        address if address.is_wildcard() => Err(format!("{text:?} must name a host that nodes can reach")),
        address => Ok(address),
    }
}

fn parse_voters(entries: &[String]) -> Result<BTreeMap<NodeId, Address>, String> {
    let mut voters = BTreeMap::new();
    for entry in entries {
        let parts = entry.split_once('@').and_then(|(id, address)| Some((id.parse().ok()?, address)));
        let Some((id @ 0.., address)) = parts else {
            return Err(format!("controller.quorum.voters: {entry:?} must be ID@HOST:PORT"));
        };
        // A sole voter may have a wildcard address: no other node connects to it, and Kafka's container
        // images accept that.
        let address = if entries.len() == 1 { Address::parse(address) } else { reachable(address) };
        let address = address.map_err(|why| format!("controller.quorum.voters: {why}"))?;
        if voters.values().any(|other| *other == address) || voters.insert(NodeId(id), address).is_some() {
            return Err(format!("controller.quorum.voters: {entry:?} repeats an id or an address"));
        }
    }
    Ok(voters)
}
