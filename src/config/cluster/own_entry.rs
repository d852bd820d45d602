//! Checks a controller's own entry in the `controller.quorum` settings against its controller listeners.
//!
//! An entry may differ from the listener for good reasons, such as a mapped port or a name that only other
//! machines resolve. So a difference alone is never refused. The start stops only if the listener is plainly
//! what another entry, or another listener's entry, stands for.

use super::ClusterConfig;
use crate::config::{Address, Listener};
use crate::platform::sys;
use crate::types::NodeId;

impl ClusterConfig {
    /// Fails if this node listens at another voter's address and not at its own, or if its own entry has the
    /// port of a controller listener other than the first.
    pub(super) fn check_own_entry(&self, node: NodeId) -> Result<(), String> {
        let Some(first) = &self.controller_listener else { return Ok(()) };
        let Some(own) = self.voters.get(&node) else { return Ok(()) };
        if let Some(why) = self.mistaken_for_other_voter(node, |entry| is_bound_at(first, entry)) {
            return Err(why);
        }
        match self.other_listener_with_port(own.port).filter(|_| !has_port(first, own.port)) {
            Some(other) => Err(format!(
                "controller.quorum.voters has this node at {own}, which is its listener {:?}, but it \
                 connects to controllers on {:?}; list the voters with the ports of the first name in \
                 controller.listener.names",
                other.name, first.name
            )),
            None => Ok(()),
        }
    }

    /// Returns a warning for the same mistakes where they are only likely: the evidence is an advertised
    /// address or this machine's name, or the entries have no ids.
    pub(in crate::config) fn own_entry_warning(&self, node: NodeId) -> Option<String> {
        let first = self.controller_listener.as_ref()?;
        if !self.voters.is_empty() {
            let is_named = |entry: &Address| {
                first.advertised.as_ref() == Some(entry)
                    || (entry.port == first.bind.port && entry.host == sys::host_name())
            };
            return self.mistaken_for_other_voter(node, is_named);
        }
        let listed = &self.bootstrap_controllers;
        if listed.iter().any(|entry| has_port(first, entry.port)) {
            return None;
        }
        let other = listed.iter().find_map(|entry| self.other_listener_with_port(entry.port))?;
        Some(format!(
            "controller.quorum.bootstrap.servers has the port of listener {:?}, but this node connects to \
             controllers on {:?}; list the ports of the first name in controller.listener.names",
            other.name, first.name
        ))
    }

    /// Describes the mistake if `is_here` holds for another voter's entry, and not for that of `node`.
    fn mistaken_for_other_voter(&self, node: NodeId, is_here: impl Fn(&Address) -> bool) -> Option<String> {
        let own = self.voters.get(&node).filter(|own| !is_here(own))?;
        let (other, address) = self.voters.iter().find(|(_, entry)| is_here(entry))?;
        Some(format!(
            "node.id is {node}, which controller.quorum.voters has at {own}, but this node's controller \
             listener is at {address}, the address of voter {other}; correct node.id, listeners or \
             controller.quorum.voters"
        ))
    }

    fn other_listener_with_port(&self, port: u16) -> Option<&Listener> {
        self.other_controller_listeners.iter().find(|listener| has_port(listener, port))
    }
}

/// Whether this node would certainly reach its own `listener` by connecting to `entry`.
fn is_bound_at(listener: &Listener, entry: &Address) -> bool {
    let bind = &listener.bind;
    bind.port == entry.port && (bind.host == entry.host || (bind.is_wildcard() && entry.is_loopback()))
}

/// Whether `port` is the one that the listener advertises, or binds if it advertises none.
fn has_port(listener: &Listener, port: u16) -> bool {
    listener.advertised.as_ref().unwrap_or(&listener.bind).port == port
}

#[cfg(test)]
mod tests {
    use crate::config::tests::from_file;

    /// Returns the warnings about the `controller.quorum` settings of node 1, or the error.
    fn check(listeners: &str, more: &str) -> Result<Vec<String>, String> {
        let text = format!(
            "node.id=1\nprocess.roles=controller\ncontroller.listener.names=NEW,OLD\n\
             listeners={listeners}\n{more}"
        );
        let config = from_file(text.as_bytes()).check().map_err(|error| error.to_string())?;
        Ok(config.warnings.into_iter().filter(|warning| warning.contains("controller.quorum")).collect())
    }

    #[test]
    fn a_node_that_listens_at_another_voters_address_is_refused() {
        for (listeners, voters) in [
            ("NEW://b:9093", "1@a:9093,2@b:9093"),
            ("NEW://127.0.0.1:9094", "1@127.0.0.1:9093,2@127.0.0.1:9094"),
            ("NEW://:9094", "1@localhost:9093,2@localhost:9094"),
        ] {
            let why = check(listeners, &format!("controller.quorum.voters={voters}")).unwrap_err();
            assert!(why.contains("the address of voter 2"), "{why}");
        }
    }

    #[test]
    fn mapped_ports_and_shared_port_numbers_are_no_mistake() {
        for (listeners, voters) in [
            ("NEW://:9093", "1@one.test:9093,2@two.test:9093"),
            ("NEW://:9093", "1@gateway.test:19093,2@gateway.test:9093"),
            ("OLD://:9093,NEW://:9094", "1@one.test:9094,2@two.test:9094"),
        ] {
            let warnings = check(listeners, &format!("controller.quorum.voters={voters}")).unwrap();
            assert!(warnings.iter().all(|it| !it.contains("voter 2")), "{warnings:?}");
        }
    }

    #[test]
    fn advertising_another_voters_address_is_warned_of() {
        let more = "advertised.listeners=NEW://two.test:9093\n\
                    controller.quorum.voters=1@one.test:9093,2@two.test:9093";
        let warnings = check("NEW://:9093", more).unwrap();
        assert!(matches!(&warnings[..], [only] if only.contains("the address of voter 2")), "{warnings:?}");
    }

    #[test]
    fn the_controllers_must_be_listed_with_the_ports_of_the_first_listener_name() {
        let listeners = "OLD://:9093,NEW://:9094";
        let why = check(listeners, "controller.quorum.voters=1@one.test:9093,2@two.test:9093").unwrap_err();
        assert!(why.contains("its listener \"OLD\", but it connects to controllers on \"NEW\""), "{why}");

        let servers = |port| format!("controller.quorum.bootstrap.servers=one.test:{port},two.test:{port}");
        assert_eq!(check(listeners, &servers(9093)).unwrap().len(), 1);
        assert_eq!(check(listeners, &servers(9094)).unwrap().len(), 0);
    }
}
