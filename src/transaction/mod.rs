//! The transaction coordinator: two-phase commit over `__transaction_state` (KIP-98, KIP-360, KIP-890).
//!
//! A transaction's outcome is final once its PrepareCommit or PrepareAbort record commits, and EndTxn gets
//! its response then. Next a marker is written to each of the transaction's partitions. Only when every
//! marker is synced to disk and replicated is the transaction logged as complete. A shard that loads a
//! prepared transaction has its markers written again, so the transaction finishes after a crash at any step.

mod end;
mod producer;
mod service;
mod shard;
mod state;
#[cfg(test)]
mod tests;

pub use service::{AddPartitionsMode, TransactionCoordinator};
pub use shard::{PreparedTransaction, TransactionLimits, TransactionShard};
pub use state::{TransactionMetadata, TransactionState};
