//! What a broker does for `ottla backup`: it describes the cluster and its logs, holds transaction markers
//! back for a moment, and pauses purges.
//!
//! A backup reads every record and credential, so no ACL can grant it. These operations are for super users,
//! and for everyone where there is neither an authorizer nor a super user.

use crate::broker::backup_requests::{
    AwaitMarkers, BackupRefusal, ClusterLayout, DescribeLayout, DescribeLogs, HoldMarkers, LogStatus,
    PURGE_PAUSE_LEASE, PausePurges, ReleaseMarkers, TopicLayout,
};
use crate::broker::context::RequestContext;
use crate::broker::marker_gate::{await_prepared, led_shards};
use crate::broker::required_acls::BACK_UP;
use crate::broker::server::BrokerServer;
use crate::config::{CONSUMER_OFFSETS, ConfigValues, TRANSACTION_STATE};
use crate::metadata::{CLUSTER_NAME, ConfigResource, MetadataImage, MetadataRecord};
use crate::network::{IncomingRpc, ResponseAction, RpcRejection};
use crate::platform::{AuditEvent, AuditOutcome, Now};
use crate::protocol::Wire;
use crate::replication::Partition;
use crate::types::{Id, LeaderEpoch, NodeId, TopicId};

impl RequestContext {
    /// Serves a request of `ottla backup`. Returns `None` for any other kind of request.
    pub(in crate::broker) async fn serve_backup(&self, incoming: &IncomingRpc) -> Option<ResponseAction> {
        Some(if incoming.is::<DescribeLayout>() {
            let respond = incoming.respond_with(async |request: DescribeLayout| {
                self.check_backup_cluster(incoming.cluster)?;
                Ok(self.describe_layout(request.with_settings).await)
            });
            self.run_metadata_listing(respond).await
        } else if incoming.is::<DescribeLogs>() {
            let respond = incoming.respond_with(async |request: DescribeLogs| {
                self.check_backup_cluster(incoming.cluster)?;
                Ok(self.describe_led_logs(request.is_for_group_offsets))
            });
            self.run_metadata_listing(respond).await
        } else if incoming.is::<PausePurges>() {
            self.run_listing(incoming.respond_with(async |_: PausePurges| Ok(self.pause_purges()))).await
        } else if incoming.is::<AwaitMarkers>() {
            incoming.respond_with(async |_: AwaitMarkers| Ok(self.await_markers().await)).await
        } else if incoming.is::<HoldMarkers>() {
            incoming.respond_with(async |it: HoldMarkers| Ok(self.hold_markers(it.hold_id).await)).await
        } else if incoming.is::<ReleaseMarkers>() {
            incoming.respond_with(async |it: ReleaseMarkers| Ok(self.release_markers(it.hold_id))).await
        } else {
            return None;
        })
    }

    /// Fails if the backup has so far talked to another cluster. Its first request names none.
    fn check_backup_cluster(&self, expected: Id) -> Result<(), RpcRejection> {
        let own = self.describe_cluster().view.image.cluster_id;
        let is_other = expected != Id::NONE && own != Id::NONE && own != expected;
        if is_other { Err(RpcRejection::WrongCluster) } else { Ok(()) }
    }

    fn begin_backup(&self) -> Result<&BrokerServer, BackupRefusal> {
        let (server, []) = self.begin(BACK_UP);
        if !server.authorizer.policy.has_all_rights(self.principal()) {
            self.audit_limited(&backup_event().with("the user is not in super.users"), AuditOutcome::Denied);
            return Err(BackupRefusal::NotSuperUser);
        }
        Ok(server)
    }

    async fn describe_layout(&self, with_settings: bool) -> Result<ClusterLayout, BackupRefusal> {
        let server = self.begin_backup()?;
        if !server.membership.catch_up_with_controller().await {
            return Err(BackupRefusal::NoController);
        }
        if with_settings {
            self.audit_limited(&backup_event(), AuditOutcome::Ok);
        }
        let cluster = self.describe_cluster();
        let image = &cluster.view.image;
        let topics = image.topics.values().map(|topic| {
            let leaders = topic.partitions.iter().map(|state| (state.leader, state.leader_epoch)).collect();
            (topic.id, TopicLayout { name: topic.name.clone(), leaders })
        });
        let settings = if with_settings { settings_of(image).to_wire() } else { Vec::new() };
        Ok(ClusterLayout {
            cluster_id: image.cluster_id,
            cluster_name: image.cluster_name.clone(),
            brokers: cluster.brokers().map(|broker| (broker.node, broker.address)).collect(),
            topics: topics.collect(),
            settings: settings.into(),
        })
    }

    fn describe_led_logs(
        &self,
        is_for_group_offsets: bool,
    ) -> Result<Vec<(TopicId, Vec<LogStatus>)>, BackupRefusal> {
        let view = self.begin_backup()?.view();
        let mut described = Vec::new();
        for topic in view.image.topics.values() {
            let name: &str = &topic.name;
            if name == TRANSACTION_STATE || (name == CONSUMER_OFFSETS) != is_for_group_offsets {
                continue;
            }
            let indexes = (0..).zip(&topic.partitions).filter(|(_, state)| state.leader == view.node);
            let led = indexes.filter_map(|(index, _)| view.leader_partition(name, index).ok());
            let logs: Vec<_> = led.filter_map(|partition| status_of(partition, view.node)).collect();
            if !logs.is_empty() {
                described.push((topic.id, logs));
            }
        }
        Ok(described)
    }

    fn pause_purges(&self) -> Result<(), BackupRefusal> {
        let view = self.begin_backup()?.view();
        let until_ms = (Now::read() + PURGE_PAUSE_LEASE).wall_ms;
        for partition in view.open_partitions().filter(|partition| partition.leader_epoch().is_ok()) {
            partition.pause_purges_until(until_ms);
        }
        Ok(())
    }

    async fn await_markers(&self) -> Result<(), BackupRefusal> {
        let server = self.begin_backup()?;
        let view = server.view();
        await_prepared(&server.transactions, &view, &led_shards(&view)).await
    }

    async fn hold_markers(&self, hold_id: Id) -> Result<Vec<(i32, LeaderEpoch)>, BackupRefusal> {
        let server = self.begin_backup()?;
        let view = server.view();
        let awaited = led_shards(&view);
        await_prepared(&server.transactions, &view, &awaited).await?;
        server.markers.gate.hold(hold_id, self.client.clone()).await?;
        // A transaction leaves the gate half marked if its shard is lost, so such a shard is not covered.
        let mut covered = led_shards(&server.view());
        covered.retain(|shard| awaited.binary_search(shard).is_ok());
        Ok(covered)
    }

    fn release_markers(&self, hold_id: Id) -> Result<bool, BackupRefusal> {
        Ok(self.begin_backup()?.markers.gate.release(hold_id))
    }
}

fn backup_event() -> AuditEvent {
    AuditEvent::new("Backup", "Cluster", CLUSTER_NAME)
}

/// `None` unless this broker leads the partition throughout, with a high watermark that is current.
fn status_of(partition: &Partition, leader: NodeId) -> Option<LogStatus> {
    let leader_epoch = partition.leader_epoch().ok()?;
    // Read the cleaner's reach first. It is then not above the last stable offset that is read next.
    let cleaner_reach = partition.cleaner_reach();
    let offsets = partition.offsets().ok()?;
    let purges = partition.purges();
    let status = LogStatus {
        index: partition.name.partition,
        leader,
        leader_epoch,
        log_start_offset: offsets.log_start_offset,
        last_stable_offset: offsets.last_stable_offset,
        high_watermark: offsets.high_watermark,
        log_end_offset: offsets.log_end_offset,
        size_bytes: partition.size_bytes().max(partition.tiered_log().map_or(0, |log| log.size_bytes())),
        is_compacted: partition.config().cleanup_policy.compact,
        cleaner_reach,
        purged_to: purges.purged_to,
        purge_count: purges.count,
    };
    let is_current =
        partition.is_high_watermark_current(offsets) && partition.leader_epoch() == Ok(leader_epoch);
    is_current.then_some(status)
}

/// The records for [`ClusterLayout::settings`]. A single broker's configs are left out, because they are of
/// no use to a restored node, and may hold the passwords of key stores.
fn settings_of(image: &MetadataImage) -> Vec<MetadataRecord> {
    let mut records = vec![MetadataRecord::ProducerIds { next: image.next_producer_id }];
    for (resource, values) in &image.configs {
        if !matches!(resource, ConfigResource::Broker(_)) {
            records.push(MetadataRecord::Config(resource.clone(), ConfigValues::clone(values)));
        }
    }
    records.extend(image.acls.all().map(|acl| MetadataRecord::Acl(acl.clone(), true)));
    for ((user, mechanism), credential) in &image.credentials {
        records.push(MetadataRecord::Credential(user.clone(), *mechanism, Some(credential.clone())));
    }
    for (entity, values) in &image.quotas {
        records.push(MetadataRecord::Quotas(entity.clone(), values.clone()));
    }
    for (id, token) in &image.tokens {
        records.push(MetadataRecord::DelegationToken(id.clone(), Some(token.clone())));
    }
    records
}
