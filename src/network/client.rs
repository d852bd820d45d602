//! The other end of a connection: who it is, and how it is to be treated.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Budget;
use crate::config::{Address, Mechanism};
use crate::platform::Signal;
use crate::protocol::ErrorCode;
use crate::security::Subject;
use crate::security::sasl::{Exchange, Offers};

#[derive(Debug)]
pub struct Client {
    pub peer: SocketAddr,
    /// The name of the listener that it came in on.
    pub listener: String,
    /// Where this client should connect to reach this broker.
    pub advertised: Address,
    /// Set once it has logged in, or at once where it need not. It never changes.
    pub subject: OnceLock<Subject>,
    pub sasl: Option<Sasl>,
    /// `None` for requests that the node makes or passes on itself.
    pub budget: Option<Arc<Budget>>,
    /// Its next request waits until then, because it is over a quota.
    pub muted_until: Mutex<Option<Instant>>,
    /// Raised when the client has hung up or the broker is stopping, so that nothing waits any longer.
    pub hurry: Signal,
    pub closed: Signal,
    /// It has asked for more than where to go.
    pub has_followed: AtomicBool,
    /// It has acted as a node, and was entitled to.
    pub is_node: AtomicBool,
    /// It has also named a process of this cluster, or come to a controller's listener.
    pub is_known_node: AtomicBool,
    /// Where an idempotent producer's last batch was refused, and will be sent again: the sequence that follows that
    /// batch, and the error. The key is a hash of the producer and the partition.
    pub refused_batches: Mutex<HashMap<u64, (i32, ErrorCode)>>,
}

#[derive(Debug)]
pub struct Sasl {
    pub offers: Arc<Offers>,
    pub stage: Mutex<Stage>,
}

#[derive(Debug, Default)]
pub enum Stage {
    /// Also after a failure.
    #[default]
    Out,
    /// After SaslHandshake v0, messages are `bare` frames.
    Exchanging {
        exchange: Exchange,
        bare: bool,
    },
    In {
        mechanism: Mechanism,
        until: Option<Instant>,
    },
}

impl Client {
    /// One that has yet to say who it is.
    pub(super) fn unknown(peer: SocketAddr, listener: &str, advertised: Address) -> Self {
        Self {
            peer,
            listener: listener.into(),
            advertised,
            subject: OnceLock::new(),
            sasl: None,
            budget: None,
            muted_until: Mutex::default(),
            hurry: Signal::default(),
            closed: Signal::default(),
            has_followed: AtomicBool::new(false),
            is_node: AtomicBool::new(false),
            is_known_node: AtomicBool::new(false),
            refused_batches: Mutex::default(),
        }
    }

    /// Waits while the responses that clients have not read take more memory than the budget has for them.
    pub async fn await_room_for_responses(&self) {
        if let Some(budget) = &self.budget {
            budget.work.solvent().await;
        }
    }

    /// Does work that takes `bytes` of memory, once the budget has them. If it waits long while others need them,
    /// it is hurried, and the connection ends.
    pub async fn holding<T>(&self, bytes: usize, work: impl Future<Output = T>) -> T {
        let Some(budget) = &self.budget else { return work.await };
        let (mut charge, mut work) = (budget.work.charge(), std::pin::pin!(work));
        charge.raise(bytes, true).await;
        tokio::select! {
            biased;
            done = &mut work => return done,
            () = charge.overstayed() => self.hurry.raise(),
        }
        work.await
    }

    pub fn new(peer: SocketAddr, listener: &str, advertised: Address, subject: Subject) -> Self {
        Self { subject: subject.into(), ..Self::unknown(peer, listener, advertised) }
    }
}
