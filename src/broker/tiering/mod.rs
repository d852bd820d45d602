//! Runs tiered storage on a broker (KIP-405). It does the work of Kafka's `RemoteLogManager`, and exists only while
//! `remote.log.storage.system.enable` is set.
//!
//! - [`custody`] checks the store at each interval, learns what this broker may do there, and keeps the cluster's
//!   description up to date. It also deletes the objects of deleted topics.
//! - [`rounds`] looks at each tiered partition at each interval. It never waits for the store.
//! - [`plan`] says what is due for one partition, and [`copier`] does it.
//!
//! Only a leader uploads. Its work counts once the controller has recorded the new manifest, which it does only in that
//! leader's epoch, and only then does any replica delete the records from its disk.

mod copier;
mod custody;
mod plan;
mod progress;
mod rounds;
mod search;
mod state;

use std::sync::Arc;

use self::custody::Custodian;
pub(super) use self::search::{TimestampQuery, search_by_timestamp};
pub(super) use self::state::Tiering;
use crate::config::Config;
use crate::membership::LifecycleManager;
use crate::platform::{Meter, spawn};
use crate::remote::RemoteReader;
use crate::replication::MetadataCache;

/// Starts the background tasks.
pub(super) fn start(
    config: Arc<Config>,
    meter: Arc<Meter>,
    metadata_cache: Arc<MetadataCache>,
    membership: Arc<LifecycleManager>,
    reader: Arc<RemoteReader>,
) -> Arc<Tiering> {
    let tiering = Tiering::new(config, meter, metadata_cache, membership, reader);
    spawn(Custodian::new(tiering.clone()).run());
    spawn(tiering.clone().run_rounds());
    tiering
}
