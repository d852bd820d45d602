//! The transaction coordinator: two-phase commit over `__transaction_state` (KIP-98, KIP-360, KIP-890).
//!
//! A transaction is decided when its Prepare record commits, and EndTxn is answered then. Markers are
//! written to its partitions, each is synced and replicated, and only then is it logged as complete. A shard that
//! loads a decided transaction writes its markers again, so a crash at any step finishes it.

mod end;
mod producer;
mod service;
mod shard;
mod state;
#[cfg(test)]
mod tests;

pub use service::{Enrol, Transactions};
pub use shard::{Decided, Limits, TransactionShard};
pub use state::{State, Transaction};
