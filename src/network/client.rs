//! Holds what is known about the other end of one connection: its principal, its SASL state, its throttling,
//! and whether it is another node.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::MemoryBudget;
use crate::config::{Address, SaslMechanism};
use crate::platform::Signal;
use crate::protocol::ErrorCode;
use crate::security::Principal;
use crate::security::sasl::{EnabledMechanisms, SaslExchange};

/// The state of one inbound connection, which its task shares with the handlers of its requests.
#[derive(Debug)]
pub struct ClientConnection {
    pub peer: SocketAddr,
    /// The name of the listener that accepted the connection.
    pub listener: String,
    /// Where this client should connect to reach this broker.
    pub advertised: Address,
    /// The authenticated principal. It is set when SASL authentication first succeeds, or at the start on a
    /// listener without SASL, and never changes afterwards.
    pub principal: OnceLock<Principal>,
    /// The name and the version of the client's software, once it has sent them in ApiVersions (KIP-511).
    pub software: OnceLock<Box<(String, String)>>,
    /// `None` on a listener without SASL.
    pub sasl: Option<SaslState>,
    /// The memory budget to charge. It is `None` for requests that the node makes or passes on itself.
    pub budget: Option<Arc<MemoryBudget>>,
    /// Set when the client has exceeded a quota. Its next request is not handled before this time (KIP-219).
    pub muted_until: Mutex<Option<Instant>>,
    /// Raised when the client has disconnected, the broker is stopping, or others need the memory that the
    /// connection holds. Handlers must then stop waiting and respond, and the connection ends.
    pub stop_waiting: Signal,
    /// Raised once the connection has ended.
    pub closed: Signal,
    /// Whether the client has sent any request beyond those for bootstrapping, such as Metadata and
    /// FindCoordinator. Such a request suggests that the client can reach the advertised address.
    pub is_past_bootstrap: AtomicBool,
    /// Whether the connection has been authorized as another node of the cluster. It is then exempt from the
    /// memory budget and the request quota.
    pub is_node: AtomicBool,
    /// Whether `is_node` holds and the connection has also sent a node's identity or arrived on the
    /// controller listener. It is then exempt from `socket.request.max.bytes` too.
    pub is_known_node: AtomicBool,
    /// The partitions on which an idempotent producer's last batch was rejected with an error that the client
    /// retries. The key is a hash of the producer and the partition. The value is the sequence number that
    /// follows the rejected batch, and the error.
    pub refused_batches: Mutex<HashMap<u64, (i32, ErrorCode)>>,
}

/// The SASL state of a connection.
#[derive(Debug)]
pub struct SaslState {
    /// The mechanisms that the connection's listener enables.
    pub mechanisms: Arc<EnabledMechanisms>,
    pub stage: Mutex<SaslStage>,
}

/// How far a connection's SASL authentication has got.
#[derive(Debug, Default)]
pub enum SaslStage {
    /// Authentication has not begun, or has failed.
    #[default]
    Unauthenticated,
    /// SaslHandshake has chosen a mechanism, and its messages are being exchanged.
    Exchanging {
        exchange: SaslExchange,
        /// Whether the messages are raw frames with no request header, as they are after SaslHandshake v0.
        bare: bool,
    },
    /// Authentication has succeeded.
    Authenticated {
        mechanism: SaslMechanism,
        /// When the session expires unless the client reauthenticates (KIP-368). `None` means never.
        until: Option<Instant>,
    },
}

impl ClientConnection {
    /// Remembers the start of the first name and version that the client gives for its software.
    pub fn set_software(&self, name: &str, version: &str) {
        const MAX_CHARS: usize = 128;
        let start_of = |text: &str| text.chars().take(MAX_CHARS).collect();
        self.software.get_or_init(|| Box::new((start_of(name), start_of(version))));
    }

    /// Creates the state of a connection that has no principal yet.
    pub(super) fn unauthenticated(peer: SocketAddr, listener: &str, advertised: Address) -> Self {
        Self {
            peer,
            listener: listener.into(),
            advertised,
            principal: OnceLock::new(),
            software: OnceLock::new(),
            sasl: None,
            budget: None,
            muted_until: Mutex::default(),
            stop_waiting: Signal::default(),
            closed: Signal::default(),
            is_past_bootstrap: AtomicBool::new(false),
            is_node: AtomicBool::new(false),
            is_known_node: AtomicBool::new(false),
            refused_batches: Mutex::default(),
        }
    }

    /// Waits while the responses that clients have not read take more memory than the budget has for them.
    pub async fn await_room_for_responses(&self) {
        if let Some(budget) = &self.budget {
            budget.work.await_debt_repaid().await;
        }
    }

    /// Waits until the budget has `bytes` of memory, and holds them while `work` runs. If the work takes long
    /// while others need that memory, `stop_waiting` is raised, and the connection ends.
    pub async fn run_with_memory<T>(&self, bytes: usize, work: impl Future<Output = T>) -> T {
        let Some(budget) = &self.budget else { return work.await };
        let mut charge = budget.work.empty_charge();
        let mut work = std::pin::pin!(work);
        charge.grow_to(bytes, true).await;
        tokio::select! {
            biased;
            done = &mut work => return done,
            () = charge.await_held_too_long() => self.stop_waiting.raise(),
        }
        work.await
    }

    /// Creates the state for requests whose principal is already known, such as forwarded ones. They are not
    /// charged to the memory budget.
    pub fn new(peer: SocketAddr, listener: &str, advertised: Address, principal: Principal) -> Self {
        Self { principal: principal.into(), ..Self::unauthenticated(peer, listener, advertised) }
    }
}
