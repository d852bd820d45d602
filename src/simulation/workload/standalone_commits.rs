//! A client that commits offsets without joining a group, and checks for itself that they are not lost.
//!
//! Each commit goes to a group of its own. No later commit can then hide the loss of an earlier one, and no
//! late copy of an earlier request can overwrite a later one.

use std::sync::Arc;

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{OffsetCommitRequest, OffsetFetchRequest};

use super::{WorkloadState, pause_up_to};
use crate::protocol::text;
use crate::simulation::audit::BROKEN_GUARANTEE;
use crate::simulation::client::{CoordinatorKey, SimClient, to_result};
use crate::simulation::topics::THREE_REPLICAS;

/// The offset in an OffsetFetch response for a partition without a commit.
const NO_OFFSET: i64 = -1;

/// Reads each commit back after a pause. Once the cluster has recovered, it reads all of them again.
pub(super) async fn run(state: Arc<WorkloadState>, mut client: SimClient) {
    for offset in 0.. {
        let is_last = state.ending.is_raised();
        commit(&mut client, offset).await;
        pause_up_to(1000).await;

        let first_to_check = if is_last { 0 } else { offset };
        for committed in first_to_check..=offset {
            let found = fetch(&mut client, committed).await;
            // During the faults, a coordinator that has been replaced may respond from its old state.
            assert!(
                found == committed || (found == NO_OFFSET && !is_last),
                "{BROKEN_GUARANTEE}: the commit of offset {committed} is gone"
            );
        }
        if is_last {
            return;
        }
    }
}

fn group_of(offset: i64) -> String {
    format!("group-{offset}")
}

async fn commit(client: &mut SimClient, offset: i64) {
    let group_id = group_of(offset);
    let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
    let topic =
        OffsetCommitRequestTopic::default().with_name(text(THREE_REPLICAS)).with_partitions(vec![partition]);
    let request = OffsetCommitRequest::default().with_group_id(text(&group_id)).with_topics(vec![topic]);
    let committed = client.retry(async |client| {
        let response =
            client.find_coordinator_and_call(CoordinatorKey::Group(&group_id), 8, &request).await?;
        to_result(response.topics[0].partitions[0].error_code)
    });
    committed.await.unwrap();
}

/// Returns the committed offset of the group to which `offset` was committed.
async fn fetch(client: &mut SimClient, offset: i64) -> i64 {
    let group_id = group_of(offset);
    let topic =
        OffsetFetchRequestTopic::default().with_name(text(THREE_REPLICAS)).with_partition_indexes(vec![0]);
    let request = OffsetFetchRequest::default().with_group_id(text(&group_id)).with_topics(Some(vec![topic]));
    let found = client.retry(async |client| {
        let response =
            client.find_coordinator_and_call(CoordinatorKey::Group(&group_id), 7, &request).await?;
        to_result(response.error_code).map(|()| response.topics[0].partitions[0].committed_offset)
    });
    found.await.unwrap()
}
