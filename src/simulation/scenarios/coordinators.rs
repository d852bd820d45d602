//! Scenarios of a group or transaction coordinator that is cut off from the rest of the cluster.

use std::time::Duration;

use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestTopic;
use kafka_protocol::messages::*;

use super::{TOPIC, cluster_with_first_record, for_seeds};
use crate::protocol::{ErrorCode, text};
use crate::simulation::client::{CoordinatorKey, SimClient, to_result};

#[test]
fn a_coordinator_that_cannot_commit_returns_not_coordinator_in_time() {
    for_seeds(1, async || {
        let (cluster, mut client) = cluster_with_first_record(3, 0, &[]).await;
        let topic = OffsetCommitRequestTopic::default()
            .with_name(text(TOPIC))
            .with_partitions(vec![Default::default()]);
        let request = OffsetCommitRequest::default().with_group_id(text("group")).with_topics(vec![topic]);
        let commit_result =
            |response: OffsetCommitResponse| to_result(response.topics[0].partitions[0].error_code);
        client
            .retry(async |client| {
                commit_result(
                    client.find_coordinator_and_call(CoordinatorKey::Group("group"), 8, &request).await?,
                )
            })
            .await
            .unwrap();
        let coordinator = cluster.first_partition("__consumer_offsets").leader.0;
        cluster.isolate(coordinator);
        client.timeout = Duration::from_secs(6);
        for _ in 0..3 {
            assert_eq!(
                client.call(coordinator, 8, &request).await.and_then(commit_result),
                Err(ErrorCode::NotCoordinator)
            );
        }
    });
}

#[test]
fn a_replaced_coordinator_does_not_fence_a_producer_that_its_successor_knows() {
    for_seeds(1, async || {
        let (cluster, mut client) = cluster_with_first_record(3, 0, &[]).await;
        let init = |id| {
            InitProducerIdRequest::default()
                .with_transactional_id(Some(text(id)))
                .with_transaction_timeout_ms(60_000)
        };
        let first_request = init("earlier");
        let attempt = async |client: &mut SimClient| {
            to_result(
                client
                    .find_coordinator_and_call(CoordinatorKey::Transaction("earlier"), 4, &first_request)
                    .await?
                    .error_code,
            )
        };
        client.retry(attempt).await.unwrap();
        let replaced = cluster.first_partition("__transaction_state").leader.0;
        cluster.isolate(replaced);
        cluster
            .wait_until("another broker is the coordinator", |it| {
                it.first_partition("__transaction_state").leader.0 != replaced
            })
            .await;
        // Send this straight to the new coordinator. If the replaced one got it, the record that it cannot
        // commit would hold back all of its later responses, and the test would pass for the wrong reason.
        let attempt = async |client: &mut SimClient| {
            let response = client
                .call(cluster.first_partition("__transaction_state").leader.0, 4, &init("later"))
                .await?;
            to_result(response.error_code).map(|()| response)
        };
        let producer = client.retry(attempt).await.unwrap();
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(text("later"))
            .with_producer_id(producer.producer_id)
            .with_group_id(text("group"));
        client.timeout = Duration::from_secs(6);
        let result = client.call(replaced, 3, &request).await.and_then(|it| to_result(it.error_code));
        assert_eq!(result, Err(ErrorCode::NotCoordinator));
    });
}
