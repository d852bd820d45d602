//! Finds the controllers, learns which cluster they belong to and which of them is active, and sends requests
//! there.
//!
//! Every node does this, whether or not it is a controller. It probes the controllers that its settings list,
//! and the voters that those controllers name. A node without a cluster adopts the one that it finds, and a
//! node that finds its controllers in another cluster stops.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::QuorumError;
use super::succession::{SuccessorWatch, supersedes};
use super::types::{QuorumMember, QuorumMemberInfo, QuorumMembership};
use crate::config::{Address, Config};
use crate::network::{NodeClient, Rpc, RpcError, RpcRejection, SenderIdentity, Transport, rpc, rpc_frame};
use crate::platform::blocking;
use crate::protocol::message;
use crate::storage::NodeIdentity;
use crate::types::{Id, NodeId};

const PROBE_TIMEOUT: Duration = Duration::from_millis(500);
/// The pause after a round of probes that found no active controller, or no cluster.
pub(super) const PROBE_RETRY_INTERVAL: Duration = Duration::from_millis(100);

message! {
    /// Asks a controller to describe itself. Any controller responds, active or not.
    pub struct Probe {}

    /// What a controller says about itself in response to a [`Probe`].
    pub struct ProbeResponse {
        pub member: QuorumMember,
        pub info: QuorumMemberInfo,
        /// The controller's cluster id, or `None` if it has not joined a cluster yet.
        pub cluster: Option<Id>,
        /// A hash of the Kafka metadata from which the controller was imported, if it was.
        pub origin: Option<Id>,
        /// Whether the controller has applied the cluster's first records, which shows that the cluster has
        /// formed.
        pub is_established: bool,
        /// Whether it is the active controller.
        pub is_active: bool,
        /// How many controllers its settings list.
        pub listed_controllers: u64,
        /// The addresses of the voters on the listener that was probed, as this controller knows them.
        pub voters: Vec<Address>,
    } + tagged {
        /// The process that responded. `None` from a node of the first release.
        0 => pub process: Option<SenderIdentity>,
    }
}

rpc!(Probe: Probe -> ProbeResponse;);

/// A node's way to the controllers. It also carries the error that stops the node, since every task that can
/// find such an error holds it.
#[derive(Debug)]
pub struct ControllerLocator {
    pub identity: Arc<NodeIdentity>,
    pub node_client: NodeClient,
    pub(super) config: Arc<Config>,
    /// The address at which the active controller was last found. It is cleared when a request there fails.
    pub active: watch::Sender<Option<Address>>,
    /// The Raft term, set while this node itself is the active controller.
    pub(super) own_term: watch::Sender<Option<u64>>,
    /// The first error after which this node cannot go on. The node stops when it is set.
    pub fatal: watch::Sender<Option<Arc<QuorumError>>>,
    learned: Mutex<LearnedControllers>,
    /// Held during a search for the active controller, so that concurrent requests share one search.
    searching: tokio::sync::Mutex<()>,
}

/// What this node has learned about the controllers, beyond its settings.
#[derive(Debug)]
struct LearnedControllers {
    /// The voters' addresses, from the responses to probes or from this node's own membership.
    voters: Vec<Address>,
    /// The voters' addresses in this node's own metadata log, which may be newer than any response so far.
    stored: Vec<Address>,
    /// The address at which each controller of this cluster last responded.
    responded_at: BTreeMap<NodeId, Address>,
    /// Addresses from the metadata log that this node must not dial. See
    /// [`ControllerLocator::block_stored_addresses`].
    blocked: BTreeSet<Address>,
    /// For each node, the incarnation id of the process that the last warning was about.
    warned_about: BTreeMap<NodeId, Id>,
    successor: SuccessorWatch,
}

impl ControllerLocator {
    pub fn new(identity: Arc<NodeIdentity>, transport: Arc<dyn Transport>, config: Arc<Config>) -> Arc<Self> {
        let greeting = rpc_frame(Id::NONE, &SenderIdentity::of(&identity), &Probe {});
        let learned = LearnedControllers {
            voters: Vec::new(),
            stored: Vec::new(),
            responded_at: BTreeMap::new(),
            blocked: BTreeSet::new(),
            warned_about: BTreeMap::new(),
            successor: SuccessorWatch::new(),
        };
        Arc::new(Self {
            identity,
            node_client: NodeClient::new(transport).with_greeting(greeting),
            config,
            active: Default::default(),
            own_term: Default::default(),
            fatal: Default::default(),
            learned: learned.into(),
            searching: Default::default(),
        })
    }

    /// Stops this node with `error`, unless an earlier error has done so.
    pub fn fail(&self, error: QuorumError) {
        self.fatal.send_modify(|fatal| _ = fatal.get_or_insert(Arc::new(error)));
    }

    /// Stops this node if a request was declined because the node is a duplicate, has been removed, or runs
    /// on an outdated or diverged directory. Other reasons are left to the caller to retry.
    pub fn stop_if_rejected(&self, declined: RpcRejection) {
        match declined {
            RpcRejection::DuplicateNode => self.fail(QuorumError::DuplicateNode(self.identity.node)),
            RpcRejection::OutdatedDirectory => self.fail(QuorumError::OutdatedDirectory),
            RpcRejection::DivergedDirectory => self.fail(QuorumError::DivergedDirectory),
            RpcRejection::RemovedNode => self.fail(QuorumError::Removed),
            RpcRejection::WrongCluster | RpcRejection::NotActiveController | RpcRejection::WrongNode => {}
        }
    }

    /// Logs a warning about another node's process, unless the last warning about that node was for the same
    /// process.
    pub fn warn_once(&self, process: &SenderIdentity, warning: std::fmt::Arguments<'_>) {
        let before = self.learned.lock().warned_about.insert(process.node, process.incarnation);
        if before != Some(process.incarnation) {
            tracing::warn!("{warning}");
        }
    }

    /// Keeps a copy of a cluster from dialling the original, at the addresses in the `stored` membership.
    ///
    /// If this controller's own address differs from its stored one, it has either moved or is such a copy.
    /// It then blocks every stored address, and dials only those that its settings list and that those
    /// controllers name. Otherwise it blocks only the stored addresses of the voters that its settings put
    /// elsewhere.
    pub(super) fn block_stored_addresses(&self, stored: &QuorumMembership, own: &QuorumMemberInfo) {
        let node = self.identity.node;
        let cluster = &self.config.cluster;
        let mut own_entries = stored.nodes().filter(|(member, _)| member.node == node).peekable();
        let has_moved = own_entries.peek().is_some()
            && own_entries.all(|(_, info)| self.address_in(info) != own.address.as_ref());
        let suspect =
            stored.nodes().filter(|(member, _)| has_moved || cluster.voters.contains_key(&member.node));
        let addresses = suspect.filter_map(|(_, info)| self.address_in(info).cloned());
        self.learned.lock().blocked =
            addresses.filter(|it| !cluster.bootstrap_controllers.contains(it)).collect();
    }

    pub(super) fn unblock_address(&self, address: &Address) {
        self.learned.lock().blocked.remove(address);
    }

    /// The addresses at which `node` may be, best first: from the settings, from its last response, and from
    /// `stored`. The metadata log ranks last, so that all controllers can move to new addresses at once.
    pub(super) fn addresses_of<'a>(
        &self,
        node: NodeId,
        stored: impl IntoIterator<Item = &'a Address>,
    ) -> Vec<Address> {
        let learned = self.learned.lock();
        let known =
            self.config.cluster.voters.get(&node).into_iter().chain(learned.responded_at.get(&node)).cloned();
        known.chain(stored.into_iter().filter(|it| !learned.blocked.contains(it)).cloned()).collect()
    }

    /// The best known address of each voter.
    pub(super) fn voter_addresses(&self, membership: &QuorumMembership) -> Vec<Address> {
        let address = |voter: QuorumMember| {
            let stored = self.address_in(membership.get_node(&voter)?);
            self.addresses_of(voter.node, stored).into_iter().next()
        };
        membership.voter_ids().filter_map(address).collect()
    }

    /// Takes the voters' addresses from this controller's own membership.
    pub(super) fn learn_voters(&self, membership: &QuorumMembership) {
        let voters = self.voter_addresses(membership);
        let stored =
            membership.voter_ids().filter_map(|voter| self.address_in(membership.get_node(&voter)?).cloned());
        let mut learned = self.learned.lock();
        learned.voters = voters;
        learned.stored = stored.collect();
    }

    /// A controller of the cluster that this one was recovered from counts as not responding.
    pub(super) async fn probe(&self, address: &Address) -> Result<ProbeResponse, RpcError> {
        let response = self.call_at(address, None, &Probe {}, PROBE_TIMEOUT).await?;
        let clusters = self.identity.cluster().zip(response.cluster);
        if let Some(process) =
            response.process.filter(|_| clusters.is_some_and(|(own, its)| supersedes(its, own)))
        {
            let warning = format_args!(
                "node {} at {address} belongs to a cluster that `ottla recover` has made from this one, and \
                 clients cannot tell the two apart; stop one of them",
                process.node
            );
            self.warn_once(&process, warning);
        }
        if !clusters.is_some_and(|(own, its)| supersedes(own, its)) {
            return Ok(response);
        }
        if let Some(process) = &response.process {
            let warning = format_args!(
                "node {} at {address} runs on a data directory from before `ottla recover`, and is refused; \
                 stop it, and start it with an empty one",
                process.node
            );
            self.warn_once(process, warning);
        }
        Err(RpcRejection::WrongCluster.into())
    }

    /// Sends `request` to `address`. With an `addressee`, only the process with that incarnation id takes the
    /// request.
    pub(super) async fn call_at<R: Rpc>(
        &self,
        address: &Address,
        addressee: Option<Id>,
        request: &R,
        timeout: Duration,
    ) -> Result<R::Response, RpcError> {
        let sender = SenderIdentity { addressee, ..SenderIdentity::of(&self.identity) };
        self.node_client
            .call(address, self.identity.cluster().unwrap_or(Id::NONE), &sender, request, timeout)
            .await
    }

    /// Makes one attempt to send `request` to the active controller on another node. Returns `None` if the
    /// attempt fails, or as soon as this node or a third becomes the active controller. The request may then
    /// still take effect.
    pub async fn call<R: Rpc>(&self, request: &R, timeout: Duration) -> Option<R::Response> {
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

    async fn call_other<R: Rpc>(&self, request: &R, timeout: Duration) -> Option<R::Response> {
        let address = self.find_active().await?;
        let mut active = self.active.subscribe();
        let replaced = active.wait_for(|active| active.as_ref().is_some_and(|active| *active != address));
        let outcome = tokio::select! {
            biased;
            outcome = self.call_at(&address, None, request, timeout) => outcome,
            _ = replaced => return None,
        };
        if let Err(RpcError::Declined(declined)) = outcome {
            self.stop_if_rejected(declined);
        }
        if let Err(error) = &outcome {
            tracing::debug!("the controller at {address} did not take {:?}: {error}", R::KIND);
            self.active.send_if_modified(|active| active.take_if(|active| *active == address).is_some());
        }
        outcome.ok()
    }

    /// The active controller's address, probing for it if it is not known. Pauses before it returns `None`.
    async fn find_active(&self) -> Option<Address> {
        let _searching = self.searching.lock().await;
        if self.active.borrow().is_none() {
            self.probe_all(true).await;
        }
        let active = self.active.borrow().clone();
        if active.is_none() {
            tokio::time::sleep(PROBE_RETRY_INTERVAL).await;
        }
        active
    }

    /// Probes every known controller, and returns the responses by address. On the way it adopts a cluster if
    /// this node has none, and stops the node if the controllers are in another cluster.
    ///
    /// With `until_active` it returns as soon as the active controller responds.
    pub(super) async fn probe_all(&self, until_active: bool) -> BTreeMap<Address, ProbeResponse> {
        let listed = &self.config.cluster.bootstrap_controllers;
        let addresses = self.known_addresses();
        let probe = async |address| (address, self.probe(address).await);
        let mut probes: FuturesUnordered<_> = addresses.iter().map(probe).collect();
        let mut responses = BTreeMap::new();
        while let Some((address, outcome)) = probes.next().await {
            match outcome {
                Ok(response) if self.learn(address, &response) && until_active => return responses,
                Ok(response) => drop(responses.insert(address.clone(), response)),
                Err(_) => {}
            }
        }
        match self.identity.cluster() {
            Some(own) => self.check_cluster(own, &responses, listed.len() / 2 + 1),
            None => self.choose_cluster(&responses).await,
        }
        responses
    }

    /// The addresses of the controllers that the settings list, and of the voters that this node knows of.
    pub(super) fn known_addresses(&self) -> BTreeSet<Address> {
        let learned = self.learned.lock();
        let stored = learned.stored.iter().filter(|it| !learned.blocked.contains(it));
        let listed = self.config.cluster.bootstrap_controllers.iter();
        listed.chain(&learned.voters).chain(stored).cloned().collect()
    }

    /// Takes in the addresses in a probe's response, if it is from this node's cluster. Returns whether it is
    /// from the active controller.
    pub(super) fn learn(&self, address: &Address, response: &ProbeResponse) -> bool {
        if response.cluster.is_none() || response.cluster != self.identity.cluster() {
            return false;
        }
        let mut learned = self.learned.lock();
        learned.responded_at.retain(|_, known| known != address);
        learned.responded_at.insert(response.member.node, address.clone());
        // A controller names no address that it blocks itself, so the addresses that it names are safe to
        // dial. The first release blocks none, so its word does not count.
        if response.process.is_some() {
            learned.blocked.retain(|it| !response.voters.contains(it));
        }
        let voters: Vec<_> =
            response.voters.iter().filter(|it| !learned.blocked.contains(it)).cloned().collect();
        // Learn voters from standbys too: the active controller may have become a voter since this node last
        // asked.
        let unknown: Vec<_> = voters.iter().filter(|it| !learned.voters.contains(it)).cloned().collect();
        learned.voters.extend(unknown);
        if response.is_active {
            learned.voters = voters;
            self.active.send_if_modified(|active| active.replace(address.clone()).as_ref() != Some(address));
        }
        response.is_active
    }

    /// Stops this node if at least `enough` of the listed controllers agree on another cluster than `own`, or if
    /// a controller's cluster has been recovered from `own`.
    pub(super) fn check_cluster(&self, own: Id, responses: &BTreeMap<Address, ProbeResponse>, enough: usize) {
        let successor = responses.iter().find(|(_, it)| it.cluster.is_some_and(|its| supersedes(its, own)));
        if let Some((address, _)) = successor {
            if self.learned.lock().successor.must_give_way() {
                self.fail(QuorumError::Superseded(address.clone()));
            }
            return;
        }
        let listed = self.config.cluster.bootstrap_controllers.iter();
        let clusters: Vec<_> =
            listed.filter_map(|address| Some((address, responses.get(address)?.cluster?))).collect();
        let count = |cluster| clusters.iter().filter(|(_, other)| *other == cluster).count();
        // The settings may list only some of the voters, and just those may have lost their disks and formed
        // a new cluster. So a known voter's word counts only if the other cluster has at least half as many
        // as there are voters.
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

    /// Adopts a cluster that has formed, for a node that has none. It must be the only cluster in the
    /// responses, or that of a majority of the listed controllers. An imported node stops if the cluster is
    /// not from the same import.
    async fn choose_cluster(&self, responses: &BTreeMap<Address, ProbeResponse>) {
        let clusters: Vec<_> = responses.values().filter_map(|response| response.cluster).collect();
        let enough = clusters.len().min(self.config.cluster.bootstrap_controllers.len() / 2 + 1);
        let mut established = responses.values().filter(|it| it.is_established).filter_map(|it| it.cluster);
        if let Some(cluster) =
            established.find(|it| clusters.iter().filter(|other| *other == it).count() >= enough)
        {
            if self
                .identity
                .import_id
                .is_some_and(|origin| super::seed::imported_cluster_id(origin, cluster) != cluster)
            {
                return self.fail(QuorumError::OtherImport);
            }
            let identity = self.identity.clone();
            if let Err(error) = blocking(move || identity.join_cluster(cluster)).await {
                self.fail(error.into());
            }
            responses.iter().for_each(|(address, response)| _ = self.learn(address, response));
        }
    }
}
