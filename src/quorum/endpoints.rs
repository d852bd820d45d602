//! Picks a voter's address by the name of a controller listener.
//!
//! A controller may have several controller listeners, and each node connects on the one that it names first
//! in `controller.listener.names`. So the nodes can move to another listener one at a time. Every address
//! that a node dials, blocks or compares is an address on that one listener.

use super::types::QuorumMemberInfo;
use super::{ControllerLocator, Quorum, QuorumMember};
use crate::config::Address;

impl ControllerLocator {
    /// The address in a member's entry at which this node would reach that member.
    pub(super) fn address_in<'a>(&self, info: &'a QuorumMemberInfo) -> Option<&'a Address> {
        info.address_for(&self.config.cluster.controller_listener_name)
    }
}

impl Quorum {
    /// The voters' addresses to give to a node that connects on `listener`.
    pub(super) fn voter_addresses_on(&self, listener: &str) -> Vec<Address> {
        let membership = self.membership();
        if listener == self.config.cluster.controller_listener_name {
            return self.locator.voter_addresses(&membership);
        }
        let address = |voter: QuorumMember| {
            if voter == self.member {
                return self.member_info.endpoint(listener).cloned();
            }
            // Only the stored entry has the voter's address on that listener. The entry may be out of date,
            // or lead from a copy of the cluster to the original, so it is passed on only if it agrees with
            // where this node itself looks for the voter.
            let info = membership.get_node(&voter)?;
            let stored = self.locator.address_in(info)?;
            let is_trusted = self.locator.addresses_of(voter.node, [stored]).contains(stored);
            info.endpoint(listener).filter(|_| is_trusted).cloned()
        };
        membership.voter_ids().filter_map(address).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::path::Path;
    use std::sync::Arc;

    use super::*;
    use crate::config::Config;
    use crate::network::TcpTransport;
    use crate::platform::{Disk, SimDisk, sim};
    use crate::protocol::{Wire, message};
    use crate::quorum::load_or_create_identity;
    use crate::quorum::types::QuorumMembership;
    use crate::types::NodeId;

    /// The settings of a controller on `host`, with the listener OLD on port 1 and NEW on port 2.
    fn config(host: &str, names: &str) -> Config {
        Config::with(&[
            ("process.roles", "controller"),
            ("listeners", &format!("OLD://{host}:1,NEW://{host}:2")),
            ("controller.listener.names", names),
        ])
    }

    /// Starts node 1 with these settings on a membership that was stored before any node preferred NEW.
    /// Returns the addresses at which it would look for node 2.
    fn addresses_of_second_voter(own: Config) -> Vec<String> {
        let members = BTreeMap::from([
            (QuorumMember::from(1), QuorumMemberInfo::of(&config("one", "OLD,NEW"))),
            (QuorumMember::from(2), QuorumMemberInfo::of(&config("two", "OLD,NEW"))),
        ]);
        let second = members[&QuorumMember::from(2)].clone();
        let stored = QuorumMembership::new(vec![members.keys().copied().collect()], members).unwrap();
        sim::run(0, None, async {
            let disk: Arc<dyn Disk> = Arc::new(SimDisk::new());
            let identity = load_or_create_identity(&disk, Path::new("/"), NodeId(1)).unwrap();
            let own_info = QuorumMemberInfo::of(&own);
            let locator = ControllerLocator::new(Arc::new(identity), TcpTransport::plain(), Arc::new(own));
            locator.block_stored_addresses(&stored, &own_info);
            let addresses = locator.addresses_of(NodeId(2), locator.address_in(&second));
            addresses.iter().map(ToString::to_string).collect::<Vec<_>>()
        })
    }

    #[test]
    fn a_voter_is_dialled_on_the_listener_that_this_node_names_first() {
        assert_eq!(addresses_of_second_voter(config("one", "OLD,NEW")), ["two:1"]);
        assert_eq!(addresses_of_second_voter(config("one", "NEW,OLD")), ["two:2"]);
    }

    #[test]
    fn a_copy_dials_the_original_on_neither_listener() {
        assert!(addresses_of_second_voter(config("copy", "OLD,NEW")).is_empty());
        assert!(addresses_of_second_voter(config("copy", "NEW,OLD")).is_empty());
    }

    #[test]
    fn an_entry_that_has_passed_through_the_first_release_keeps_its_first_address() {
        message! {
            struct FirstReleaseInfo {
                address: Option<Address>,
                is_broker: bool,
            }
        }
        let info = QuorumMemberInfo::of(&config("one", "NEW,OLD"));
        let rewritten = FirstReleaseInfo::from_wire(&info.to_wire()).unwrap().to_wire();
        let rewritten = QuorumMemberInfo::from_wire(&rewritten).unwrap();
        assert_eq!(rewritten.address_for("NEW").unwrap().to_string(), "one:2");
    }
}
