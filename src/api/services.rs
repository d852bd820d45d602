//! Everything of a node but its sockets, and the order in which it starts and stops.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use metrics::Histogram;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::lanes::Lanes;
use super::log::{Sessions, Unpacking};
use super::monitoring::Referrals;
use super::table::APIS;
use super::transaction::finish_decided;
use crate::config::{Config, Mechanism};
use crate::controller::Controller;
use crate::coordinator::Coordinator;
use crate::group::{GroupShard, Limits};
use crate::membership::Membership;
use crate::network::{Peers, Sender, Transport};
use crate::platform::{Disk, Ids, Limit, Meter, Space, blocking, spawn};
use crate::quorum::{self, Contacts, Quorum, QuorumError};
use crate::replication::{Replicas, follow_leaders, greeting, keep_house};
use crate::security::{Policy, Quotas};
use crate::storage::Store;
use crate::transaction::Transactions;

const FORWARDS_AT_ONCE: usize = 8;

/// What a node runs on.
#[derive(Debug)]
pub struct Machine {
    pub disk: Arc<dyn Disk>,
    pub space: Option<Arc<Space>>,
    pub root: PathBuf,
    pub max_open_files: usize,
    pub to_brokers: Arc<dyn Transport>,
    pub to_controllers: Arc<dyn Transport>,
    /// Who this node is on each listener where nodes say who they are.
    pub own_users: BTreeMap<String, Option<String>>,
    /// For the quorum and the heartbeats, which must never wait for clients.
    pub control: Handle,
    pub meter: Arc<Meter>,
}

/// Everything that a request can reach.
pub struct Services {
    pub config: Arc<Config>,
    pub replicas: Arc<Replicas>,
    pub membership: Arc<Membership>,
    /// The runtime that serves clients.
    pub(super) runtime: Handle,
    pub(super) peers: Arc<Peers>,
    pub(super) forwarding: Semaphore,
    pub(super) unpacking: Unpacking,
    pub(super) lanes: Lanes,
    pub(super) groups: Arc<Coordinator<GroupShard>>,
    pub(super) transactions: Transactions,
    pub(super) sessions: Sessions,
    pub(super) policy: Policy,
    pub(super) own_users: BTreeMap<String, Option<String>>,
    pub(super) quotas: Quotas,
    pub(super) referrals: Referrals,
    pub(super) meter: Arc<Meter>,
    /// In the order of the table. An API that is never used has no series.
    pub(super) durations: Vec<OnceLock<Histogram>>,
}

impl Services {
    /// Waits for the disk, but not for other nodes.
    pub fn start(config: Arc<Config>, machine: Machine) -> Result<Arc<Self>, QuorumError> {
        let Machine {
            disk,
            space,
            root,
            max_open_files,
            to_brokers,
            to_controllers,
            own_users,
            control,
            meter,
        } = machine;
        let identity = Arc::new(quorum::identify(&disk, &root, config.broker.node_id)?);
        let clean_stop = identity.last_clean_stop()?;
        let sender = Sender::of(&identity);
        let contacts = Contacts::new(identity, to_controllers, config.clone());
        let controller = config.cluster.is_controller.then(|| {
            let _inside = control.enter();
            Quorum::start(disk.clone(), &root, contacts.clone())
                .map(|quorum| Controller::start(quorum, config.clone(), meter.clone()))
        });
        let controller = controller.transpose()?;

        Mechanism::ALL.iter().for_each(|mechanism| drop(meter.failed_logins(mechanism.name())));
        let limit = |setting, most| {
            drop(meter.refusals(setting));
            Limit::new(setting, most, &meter)
        };
        let producers = limit("max.producer.ids", config.broker.max_producer_ids);
        let store = Store::new(disk, max_open_files, producers);
        space.into_iter().for_each(|space| _ = store.space.set(space));
        let replicas = Replicas::new(store, root, config.clone(), sender.incarnation, &meter);
        let peers = Arc::new(Peers::new(to_brokers).with_greeting(greeting(sender)));
        let group_config = config.clone();
        let limits = Limits {
            groups: limit("max.groups", config.broker.max_groups),
            members: limit("max.group.members", config.broker.max_members),
            member_bytes: limit("max.group.member.bytes", config.broker.max_member_bytes),
            offset_bytes: limit("max.group.offset.bytes", config.broker.max_offset_bytes),
        };
        let groups = Coordinator::start(replicas.clone(), move |_| {
            GroupShard::new(group_config.clone(), limits.clone(), Ids::from_os())
        });
        let limits = crate::transaction::Limits {
            ids: limit("max.transactional.ids", config.broker.max_transactional_ids),
            bytes: limit("max.transaction.bytes", config.broker.max_transaction_bytes),
        };
        let (transactions, decided) = Transactions::start(replicas.clone(), config.clone(), limits);
        let membership =
            Membership::start(contacts, controller, control, config.clone(), replicas.clone(), clean_stop);
        spawn(keep_house(replicas.clone()));
        spawn(follow_leaders(replicas.clone(), peers.clone(), sender));

        let (sessions, durations) =
            (Sessions::new(&config.broker), APIS.iter().map(|_| OnceLock::new()).collect());
        let runtime = Handle::current();
        let services = Arc::new(Self {
            policy: Policy::new(&config.broker),
            own_users,
            quotas: Quotas::new(&config.broker),
            config,
            replicas,
            membership,
            runtime,
            peers,
            forwarding: Semaphore::new(FORWARDS_AT_ONCE),
            unpacking: Unpacking::default(),
            lanes: Lanes::default(),
            groups,
            transactions,
            sessions,
            referrals: Referrals::default(),
            meter,
            durations,
        });
        spawn(finish_decided(services.clone(), decided));
        Ok(services)
    }

    /// Resolves once a broker has recovered its logs and is unfenced, or a controller has found the active one.
    pub async fn ready(&self) {
        let is_broker = self.config.cluster.is_broker;
        self.replicas
            .view_where(|view| if is_broker { view.is_active() } else { view.image.index > 0 })
            .await;
    }

    /// Resolves once this node is in sync and votes, as far as it is meant to. Another can then be spared.
    pub async fn caught_up(&self) {
        if let Some(controller) = &self.membership.controller {
            controller.quorum.seated.raised().await;
            // This node's view comes from the active controller, and its own log may be far behind that.
            let (known, mut logged) = (self.replicas.view().image.index, controller.quorum.images());
            let _ = logged.wait_for(|image| image.index >= known).await;
        }
        self.membership.await_first_stamp().await;
        self.replicas.view_where(|view| view.is_in_sync()).await;
    }

    /// Resolves if the node cannot go on.
    pub async fn failed(&self) -> Arc<QuorumError> {
        let mut fatal = self.membership.contacts.fatal.subscribe();
        let failed = async {
            let failure = fatal.wait_for(Option::is_some).await.expect("the sender is borrowed");
            failure.clone().expect("it was waited for")
        };
        tokio::select! {
            biased;
            error = failed => error,
            error = self.misnamed() => Arc::new(error),
        }
    }

    /// Resolves if the cluster turns out not to be the one that `cluster.id` names.
    async fn misnamed(&self) -> QuorumError {
        let Some(set) = self.config.broker.cluster_id.clone() else { return std::future::pending().await };
        let view = self.replicas.view_where(|view| !["", &set].contains(&&*view.image.cluster_name)).await;
        QuorumError::OtherName { found: view.image.cluster_name.clone(), set }
    }

    /// The first step of a stop, while requests are still answered: others take over what this node leads.
    pub async fn hand_over(&self) {
        self.membership.leave().await;
        if let Some(controller) = &self.membership.controller {
            controller.quorum.hand_over().await;
        }
    }

    /// The last step. Returns how many logs could not be synced.
    ///
    /// A directory that has turned out to be an old copy gets a new id, so that the next start counts as blank.
    pub async fn close(&self) -> usize {
        if let Some(controller) = &self.membership.controller {
            controller.quorum.close().await;
        }
        let (replicas, identity) = (self.replicas.clone(), self.membership.contacts.identity.clone());
        let is_outdated =
            matches!(self.membership.contacts.fatal.borrow().as_deref(), Some(QuorumError::Outdated));
        blocking(move || {
            if is_outdated && let Err(error) = identity.disown() {
                tracing::error!("cannot give the data directory a new id: {error}");
            }
            let (unsynced, view) = (replicas.close(), replicas.view());
            // A log that could not be opened may hold less than the controller believes.
            let is_whole = unsynced == 0 && view.replicas().all(|replica| replica.partition.is_some());
            if let Some(epoch) = view.broker_epoch.filter(|_| is_whole)
                && let Err(error) = identity.note_clean_stop(epoch)
            {
                tracing::warn!("the next start will count as one after a crash: {error}");
            }
            unsynced
        })
        .await
    }
}
