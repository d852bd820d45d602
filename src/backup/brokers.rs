//! Sends a backup's requests to the brokers, and turns their refusals into messages for the operator. Each
//! call makes one attempt.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::broker::backup_requests::{BackupRefusal, ClusterLayout, DescribeLayout};
use crate::client::{ClientError, ClientResult, ClusterClient};
use crate::config::{Address, TRANSACTION_STATE};
use crate::network::{RPC_KEY, Rpc, RpcRejection};
use crate::protocol::Wire;
use crate::protocol::wire::{self, Malformed};
use crate::types::{Id, NodeId};

/// The version of the framing that `network/rpc.rs` describes.
const FRAMING_VERSION: i16 = 1;
/// The client id in every request, by which an operator can give backups a quota.
const CLIENT_ID: &str = "ottla-backup";

/// The brokers of the cluster that is being backed up.
#[derive(Debug)]
pub struct Brokers<'a> {
    client: &'a ClusterClient,
    /// `NONE` until the first layout has arrived.
    cluster_id: Id,
    addresses: BTreeMap<NodeId, Address>,
    /// Where to ask for the layout. An address that fails goes to the back.
    entry_points: VecDeque<Address>,
    /// The addresses that are known to serve a backup's requests.
    capable: Mutex<BTreeSet<Address>>,
}

impl<'a> Brokers<'a> {
    pub fn new(client: &'a ClusterClient) -> Self {
        Self {
            client,
            cluster_id: Id::NONE,
            addresses: BTreeMap::new(),
            entry_points: client.known_addresses().into(),
            capable: Mutex::default(),
        }
    }

    pub fn timeout(&self) -> Duration {
        self.client.timeout
    }

    /// Returns a layout that includes everything that the controller had decided before the call.
    pub async fn describe_layout(&mut self, with_settings: bool) -> ClientResult<ClusterLayout> {
        let described = self.call_at(&self.entry_points[0], &DescribeLayout { with_settings }).await;
        let layout: ClusterLayout = described.inspect_err(|_| self.entry_points.rotate_left(1))?;
        self.cluster_id = layout.cluster_id;
        self.addresses.clone_from(&layout.brokers);
        for address in layout.brokers.values() {
            if !self.entry_points.contains(address) {
                self.entry_points.push_back(address.clone());
            }
        }
        Ok(layout)
    }

    pub async fn call<T: Wire, R>(&self, node: NodeId, request: &R) -> ClientResult<T>
    where
        R: Rpc<Response = Result<T, BackupRefusal>>,
    {
        self.call_at(self.address_of(node)?, request).await
    }

    /// Sends a frame that starts with a [`request_header`].
    pub async fn exchange(&self, node: NodeId, frame: Vec<u8>) -> ClientResult<Bytes> {
        self.client.exchange_frame(self.address_of(node)?, frame).await
    }

    fn address_of(&self, node: NodeId) -> ClientResult<&Address> {
        self.addresses.get(&node).ok_or_else(|| {
            ClientError::retriable(format!(
                "broker {node} does not have the listener that --bootstrap-server leads to; name a listener \
                 that every broker has"
            ))
        })
    }

    async fn call_at<T: Wire, R>(&self, address: &Address, request: &R) -> ClientResult<T>
    where
        R: Rpc<Response = Result<T, BackupRefusal>>,
    {
        self.check_capable(address).await?;
        let mut frame = request_header(RPC_KEY, FRAMING_VERSION);
        frame
            .extend(wire::encode(true, |writer| request.put(writer.i16(R::KIND as i16).id(self.cluster_id))));
        let response = self.client.exchange_frame(address, frame).await?;
        // The response begins with the correlation id.
        match <(i32, Result<R::Response, RpcRejection>)>::from_wire(&response) {
            Ok((_, Ok(outcome))) => outcome.map_err(|refusal| explain(address, refusal)),
            Ok((_, Err(rejection))) => Err(ClientError::retriable(format!(
                "{address} refuses the backup, because {rejection}; check the brokers' advertised.listeners"
            ))),
            Err(why) => Err(malformed_response(address, why)),
        }
    }

    /// Any other broker would close the connection at the first request, and give no reason.
    async fn check_capable(&self, address: &Address) -> ClientResult<()> {
        if self.capable.lock().contains(address) {
            return Ok(());
        }
        if !self.client.supports_cluster_levels(address).await? {
            return Err(ClientError::new(format!(
                "{address} is Apache Kafka or an earlier release of ottla, and cannot be backed up while it \
                 runs; every broker must run a release that has `ottla backup`"
            )));
        }
        self.capable.lock().insert(address.clone());
        Ok(())
    }
}

/// Encodes a request header up to its client id, with correlation id 0.
pub fn request_header(key: i16, version: i16) -> Vec<u8> {
    wire::encode(false, |writer| _ = writer.i16(key).i16(version).i32(0).str(CLIENT_ID))
}

pub fn malformed_response(broker: impl std::fmt::Display, why: Malformed) -> ClientError {
    ClientError::new(format!(
        "the response of {broker} cannot be read, because {why}; take the backup with the brokers' release"
    ))
}

fn explain(address: &Address, refusal: BackupRefusal) -> ClientError {
    let cause = match refusal {
        BackupRefusal::NotSuperUser => {
            return ClientError::new(format!(
                "{address} allows a backup only to a super user; give --command-config the credentials of a \
                 user in super.users"
            ));
        }
        BackupRefusal::MarkersBusy => {
            return ClientError::retriable(format!(
                "{address} cannot pause its transaction markers, because some are slow to be written or \
                 another backup is pausing them; see `ottla cluster check`, and try again"
            ));
        }
        BackupRefusal::NoController => format!("{address} cannot reach an active controller"),
        BackupRefusal::CoordinatorUnavailable(index) => format!(
            "{address} cannot serve {TRANSACTION_STATE}-{index}, which is loading or lacks in-sync replicas"
        ),
        BackupRefusal::MarkersMissing(id) => {
            format!("transaction {id:?} has ended, and {address} cannot write all of its markers")
        }
    };
    ClientError::retriable(format!("{cause}; see `ottla cluster check`"))
}
