//! Finding the controllers: which cluster they belong to, and which of them is active.
//!
//! Every node does this, whether or not it is a controller itself.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use super::QuorumError;
use super::types::{Member, Membership, Seat};
use crate::config::{Address, Config};
use crate::network::{Declined, Peers, Rpc, RpcError, Sender, Transport, rpc, rpc_frame};
use crate::platform::blocking;
use crate::protocol::message;
use crate::storage::Identity;
use crate::types::{Id, NodeId};

const PROBE_TIMEOUT: Duration = Duration::from_millis(500);
pub(super) const SURVEY_INTERVAL: Duration = Duration::from_millis(100);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

message! {
    pub struct Probe {}

    /// What a controller says of itself.
    pub struct Profile {
        pub member: Member,
        pub seat: Seat,
        pub cluster: Option<Id>,
        /// Stands for the metadata that it was imported with.
        pub origin: Option<Id>,
        /// It has seen the cluster commit something.
        pub is_established: bool,
        pub is_active: bool,
        /// How many controllers its settings list.
        pub contacts: u64,
        pub voters: Vec<Address>,
    } + tagged {
        /// `None` from a node of the first release.
        0 => pub process: Option<Sender>,
    }
}

rpc!(Probe: Probe -> Profile;);

#[derive(Debug)]
pub struct Contacts {
    pub identity: Arc<Identity>,
    pub peers: Peers,
    pub(super) config: Arc<Config>,
    /// Where the active controller was last found.
    pub active: watch::Sender<Option<Address>>,
    /// Set while this very node is the active controller.
    pub(super) own_term: watch::Sender<Option<u64>>,
    /// Why this node cannot go on.
    pub fatal: watch::Sender<Option<Arc<QuorumError>>>,
    learned: Mutex<Learned>,
    /// One survey at a time looks for the active controller.
    searching: tokio::sync::Mutex<()>,
}

#[derive(Debug)]
struct Learned {
    voters: Vec<Address>,
    /// The voters' addresses in this node's own log, which may be newer than what has answered.
    stored: Vec<Address>,
    answered_at: BTreeMap<NodeId, Address>,
    /// Addresses from the log that this node must not dial. See [`Contacts::shun_stored_addresses`].
    shunned: BTreeSet<Address>,
    /// The process of each node that was last warned about.
    warned_about: BTreeMap<NodeId, Id>,
    complain_at: Instant,
}

impl Contacts {
    pub fn new(identity: Arc<Identity>, transport: Arc<dyn Transport>, config: Arc<Config>) -> Arc<Self> {
        let greeting = rpc_frame(Id::NONE, &Sender::of(&identity), &Probe {});
        let learned = Learned {
            voters: Vec::new(),
            stored: Vec::new(),
            answered_at: BTreeMap::new(),
            shunned: BTreeSet::new(),
            warned_about: BTreeMap::new(),
            complain_at: Instant::now() + COMPLAINT_INTERVAL / 2,
        };
        Arc::new(Self {
            identity,
            peers: Peers::new(transport).with_greeting(greeting),
            config,
            active: Default::default(),
            own_term: Default::default(),
            fatal: Default::default(),
            learned: learned.into(),
            searching: Default::default(),
        })
    }

    pub fn fail(&self, error: QuorumError) {
        self.fatal.send_modify(|fatal| _ = fatal.get_or_insert(Arc::new(error)));
    }

    /// Stops this node if the active controller has declined a request because of what this node is.
    pub fn heed(&self, declined: Declined) {
        match declined {
            Declined::Doubled => self.fail(QuorumError::Doubled(self.identity.node)),
            Declined::Outdated => self.fail(QuorumError::Outdated),
            Declined::Diverged => self.fail(QuorumError::Diverged),
            Declined::OtherCluster | Declined::NotActive | Declined::OtherNode => {}
        }
    }

    /// Logs a warning about a process of another node, unless one has been logged.
    pub fn warn_once(&self, process: &Sender, warning: std::fmt::Arguments<'_>) {
        let before = self.learned.lock().warned_about.insert(process.node, process.incarnation);
        if before != Some(process.incarnation) {
            tracing::warn!("{warning}");
        }
    }

    /// A controller that is not at the address which its log has for it may have moved, or be a copy of a cluster that
    /// still runs at the stored addresses. So it dials only what its settings list, and what those controllers name. The
    /// same goes for the stored address of any voter that the settings put elsewhere.
    pub(super) fn shun_stored_addresses(&self, stored: &Membership, own: &Seat) {
        let (node, cluster) = (self.identity.node, &self.config.cluster);
        let mut own_seats = stored.nodes().filter(|(member, _)| member.node == node).peekable();
        let has_moved = own_seats.peek().is_some() && own_seats.all(|(_, seat)| seat.address != own.address);
        let suspect =
            stored.nodes().filter(|(member, _)| has_moved || cluster.voters.contains_key(&member.node));
        let addresses = suspect.filter_map(|(_, seat)| seat.address.clone());
        self.learned.lock().shunned = addresses.filter(|it| !cluster.contacts.contains(it)).collect();
    }

    pub(super) fn stop_shunning(&self, address: &Address) {
        self.learned.lock().shunned.remove(address);
    }

    /// Where a node may be. The settings and what has answered outrank the log, so that all controllers can move at once.
    pub(super) fn addresses_of<'a>(
        &self,
        node: NodeId,
        stored: impl IntoIterator<Item = &'a Address>,
    ) -> Vec<Address> {
        let learned = self.learned.lock();
        let known =
            self.config.cluster.voters.get(&node).into_iter().chain(learned.answered_at.get(&node)).cloned();
        known.chain(stored.into_iter().filter(|it| !learned.shunned.contains(it)).cloned()).collect()
    }

    pub(super) fn voter_addresses(&self, membership: &Membership) -> Vec<Address> {
        let address = |voter: Member| {
            let stored = membership.get_node(&voter)?.address.as_ref();
            self.addresses_of(voter.node, stored).into_iter().next()
        };
        membership.voter_ids().filter_map(address).collect()
    }

    pub(super) fn learn_voters(&self, membership: &Membership) {
        let voters = self.voter_addresses(membership);
        let stored = membership.voter_ids().filter_map(|voter| membership.get_node(&voter)?.address.clone());
        let mut learned = self.learned.lock();
        (learned.voters, learned.stored) = (voters, stored.collect());
    }

    pub(super) async fn probe(&self, address: &Address) -> Result<Profile, RpcError> {
        self.call_at(address, None, &Probe {}, PROBE_TIMEOUT).await
    }

    /// With an `addressee`, only the process with that incarnation id takes the request.
    pub(super) async fn call_at<R: Rpc>(
        &self,
        address: &Address,
        addressee: Option<Id>,
        request: &R,
        timeout: Duration,
    ) -> Result<R::Reply, RpcError> {
        let sender = Sender { addressee, ..Sender::of(&self.identity) };
        self.peers.call(address, self.identity.cluster().unwrap_or(Id::NONE), &sender, request, timeout).await
    }

    /// One attempt to have the active controller answer, for as long as that is not this node. After `None`, the
    /// request may still take effect.
    pub async fn call<R: Rpc>(&self, request: &R, timeout: Duration) -> Option<R::Reply> {
        let mut own_term = self.own_term.subscribe();
        tokio::select! {
            biased;
            _ = own_term.wait_for(Option::is_some) => {
                self.active.send_replace(None);
                None
            }
            reply = self.call_other(request, timeout) => reply,
        }
    }

    async fn call_other<R: Rpc>(&self, request: &R, timeout: Duration) -> Option<R::Reply> {
        let address = self.find_active().await?;
        let mut active = self.active.subscribe();
        let replaced = active.wait_for(|active| active.as_ref().is_some_and(|active| *active != address));
        let outcome = tokio::select! {
            biased;
            outcome = self.call_at(&address, None, request, timeout) => outcome,
            _ = replaced => return None,
        };
        if let Err(RpcError::Declined(declined)) = outcome {
            self.heed(declined);
        }
        if let Err(error) = &outcome {
            tracing::debug!("the controller at {address} did not take {:?}: {error}", R::KIND);
            self.active.send_if_modified(|active| active.take_if(|active| *active == address).is_some());
        }
        outcome.ok()
    }

    async fn find_active(&self) -> Option<Address> {
        let _searching = self.searching.lock().await;
        if self.active.borrow().is_none() {
            self.survey(true).await;
        }
        let active = self.active.borrow().clone();
        if active.is_none() {
            tokio::time::sleep(SURVEY_INTERVAL).await;
        }
        active
    }

    /// Asks every known controller about itself, and acts on what they say.
    pub(super) async fn survey(&self, until_active: bool) -> BTreeMap<Address, Profile> {
        let listed = &self.config.cluster.contacts;
        let addresses: BTreeSet<_> = {
            let learned = self.learned.lock();
            let stored = learned.stored.iter().filter(|it| !learned.shunned.contains(it));
            listed.iter().chain(&learned.voters).chain(stored).cloned().collect()
        };
        let probe = async |address| (address, self.probe(address).await);
        let mut probes: FuturesUnordered<_> = addresses.iter().map(probe).collect();
        let (mut profiles, mut silent) = (BTreeMap::new(), Vec::new());
        while let Some((address, outcome)) = probes.next().await {
            match outcome {
                Ok(profile) if self.learn(address, &profile) && until_active => return profiles,
                Ok(profile) => drop(profiles.insert(address.clone(), profile)),
                Err(error) => silent.push(format!("; {address}: {error}")),
            }
        }
        match self.identity.cluster() {
            Some(own) => self.check_cluster(own, &profiles, listed.len() / 2 + 1),
            None => self.choose_cluster(&profiles).await,
        }
        let mut learned = self.learned.lock();
        // After a long quiet, the search has only just begun.
        if Instant::now() >= learned.complain_at + COMPLAINT_INTERVAL / 2 {
            learned.complain_at = Instant::now() + COMPLAINT_INTERVAL / 2;
        }
        if until_active && Instant::now() >= learned.complain_at {
            learned.complain_at = Instant::now() + COMPLAINT_INTERVAL;
            let needs = if self.identity.cluster().is_some() { "most voters" } else { "all that are listed" };
            let own = self.identity.cluster();
            silent.extend(profiles.iter().filter_map(|(address, it)| match it.cluster {
                Some(other) if own != Some(other) => {
                    Some(format!("; {address} is in another cluster, {other}"))
                }
                None if it.origin != self.identity.origin => Some(format!(
                    "; {address} and this node were not imported from the same metadata snapshot"
                )),
                None if it.contacts != listed.len() as u64 => Some(format!(
                    "; {address} lists {} controllers, and this node {}",
                    it.contacts,
                    listed.len()
                )),
                _ => None,
            }));
            tracing::warn!("no controller is active, which takes {needs}{}", silent.concat());
        }
        profiles
    }

    /// Returns whether this is the active controller.
    fn learn(&self, address: &Address, profile: &Profile) -> bool {
        if profile.cluster.is_none() || profile.cluster != self.identity.cluster() {
            return false;
        }
        let mut learned = self.learned.lock();
        learned.answered_at.retain(|_, known| known != address);
        learned.answered_at.insert(profile.member.node, address.clone());
        // A controller names no address that it shuns itself, unless it runs the first release.
        if profile.process.is_some() {
            learned.shunned.retain(|it| !profile.voters.contains(it));
        }
        let voters: Vec<_> =
            profile.voters.iter().filter(|it| !learned.shunned.contains(it)).cloned().collect();
        // The active one may have become a voter since this node last asked, so that only others know of it.
        let unknown: Vec<_> = voters.iter().filter(|it| !learned.voters.contains(it)).cloned().collect();
        learned.voters.extend(unknown);
        if profile.is_active {
            learned.voters = voters;
            learned.complain_at = Instant::now() + COMPLAINT_INTERVAL / 2;
            self.active.send_if_modified(|active| active.replace(address.clone()).as_ref() != Some(address));
        }
        profile.is_active
    }

    /// Stops this node if `enough` of the listed controllers agree on another cluster.
    pub(super) fn check_cluster(&self, own: Id, profiles: &BTreeMap<Address, Profile>, enough: usize) {
        let listed = self.config.cluster.contacts.iter();
        let clusters: Vec<_> =
            listed.filter_map(|address| Some((address, profiles.get(address)?.cluster?))).collect();
        let count = |cluster| clusters.iter().filter(|(_, other)| *other == cluster).count();
        // If the settings list only some of its voters, those may be the ones that have lost their disks.
        let voters = self.learned.lock().voters.clone();
        let is_outvoted = |(address, other): &&(&Address, Id)| {
            !voters.contains(address) || 2 * count(*other) >= voters.len()
        };
        if let Some((address, other)) =
            clusters.iter().filter(is_outvoted).find(|(_, it)| *it != own && count(*it) >= enough)
        {
            self.fail(QuorumError::OtherCluster { own, other: *other, address: (*address).clone() });
        }
    }

    /// A node without a cluster takes the only one that it finds, or the one that most controllers are in.
    async fn choose_cluster(&self, profiles: &BTreeMap<Address, Profile>) {
        let clusters: Vec<_> = profiles.values().filter_map(|profile| profile.cluster).collect();
        let enough = clusters.len().min(self.config.cluster.contacts.len() / 2 + 1);
        let mut established = profiles.values().filter(|it| it.is_established).filter_map(|it| it.cluster);
        if let Some(cluster) =
            established.find(|it| clusters.iter().filter(|other| *other == it).count() >= enough)
        {
            if self.identity.origin.is_some_and(|origin| super::seed::descend(origin, cluster) != cluster) {
                return self.fail(QuorumError::OtherImport);
            }
            let identity = self.identity.clone();
            if let Err(error) = blocking(move || identity.adopt(cluster)).await {
                self.fail(error.into());
            }
            profiles.iter().for_each(|(address, profile)| _ = self.learn(address, profile));
        }
    }
}
