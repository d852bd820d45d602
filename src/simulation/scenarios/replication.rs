//! Scenarios of partition leadership and replication: failover, controlled shutdown, a leader that has been
//! replaced, `min.insync.replicas` and DeleteRecords.

use std::time::Duration;

use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::*;
use tokio::time::{Instant, sleep};

use super::{PARTITION, TOPIC, cluster_with_first_record, for_seeds};
use crate::protocol::{ErrorCode, text};
use crate::records::BatchHeader;
use crate::simulation::batches::{KeyValue, batch_of, single_record_batch};
use crate::simulation::client::to_result;
use crate::types::{NodeId, Offset, ProducerIdAndEpoch};

#[test]
fn writes_resume_in_time_whichever_way_the_leader_fails() {
    for_seeds(5, async || {
        for (fault, is_controller) in
            ["kill", "freeze", "isolate"].into_iter().flat_map(|it| [(it, false), (it, true)])
        {
            let (mut cluster, mut client) = cluster_with_first_record(3, 0, &[]).await;
            // The victim is the active controller itself, or else the node after it.
            let victim = (cluster.active_controller().unwrap() - i32::from(is_controller)) % 3 + 1;
            client.create_topic("led", &[victim, victim % 3 + 1, (victim + 1) % 3 + 1], &[]).await;
            client.timeout = Duration::from_millis(200);
            sleep(Duration::from_millis(fastrand::u64(..2000))).await;
            let began = Instant::now();
            match fault {
                "kill" => cluster.kill(victim),
                "freeze" => cluster.freeze(victim),
                _ => cluster.isolate(victim),
            }
            client.produce_value("led", "second").await;
            let limit = Duration::from_secs(if fault == "kill" { 3 } else { 5 });
            assert!(began.elapsed() < limit, "{fault}, {is_controller}: {:?}", began.elapsed());
        }
    });
}

#[test]
fn a_controlled_shutdown_hands_over_the_partitions_and_the_quorum() {
    for_seeds(5, async || {
        let (mut cluster, _) = cluster_with_first_record(3, 0, &[]).await;
        for _ in 0..3 {
            let stopped = cluster.active_controller().unwrap();
            cluster.shut_down(stopped).await;
            assert!(!cluster.first_partition(TOPIC).isr.contains(&NodeId(stopped)));
            let ended = Instant::now();
            cluster.wait_until("another node is the controller", |it| it.active_controller().is_some()).await;
            assert!(
                ended.elapsed() < Duration::from_millis(500),
                "the quorum waited for an election timeout"
            );
            cluster.start_all().await;
        }
    });
}

#[test]
fn a_stale_leader_returns_not_leader_for_offsets_and_sequences_that_it_lacks() {
    for_seeds(1, async || {
        let (cluster, client) = cluster_with_first_record(1, 3, &[2, 3, 4]).await;
        let batch_with_sequence = |base_sequence| {
            single_record_batch(
                BatchHeader { producer: ProducerIdAndEpoch::new(1, 0), base_sequence, ..BatchHeader::PLAIN },
                "key",
                "value",
            )
        };
        client.produce_at(2, PARTITION, &batch_with_sequence(0), -1).await.unwrap();
        // Each request names a leader epoch, an offset or a sequence number that broker 2 does not have.
        let request_unknown_positions = async || {
            let partition = OffsetForLeaderPartition::default().with_leader_epoch(9);
            let topic =
                OffsetForLeaderTopic::default().with_topic(text(TOPIC)).with_partitions(vec![partition]);
            let epoch_ends = client
                .call(2, 4, &OffsetForLeaderEpochRequest::default().with_topics(vec![topic]))
                .await
                .unwrap();
            let topic = FetchTopic::default()
                .with_topic(text(TOPIC))
                .with_partitions(vec![FetchPartition::default().with_fetch_offset(9)]);
            let fetched =
                client.call(2, 12, &FetchRequest::default().with_topics(vec![topic])).await.unwrap();
            [
                to_result(epoch_ends.topics[0].partitions[0].error_code),
                to_result(fetched.responses[0].partitions[0].error_code),
                client.produce_at(2, PARTITION, &batch_with_sequence(9), -1).await.map(drop),
            ]
        };
        assert_eq!(
            request_unknown_positions().await,
            [Ok(()), Err(ErrorCode::OffsetOutOfRange), Err(ErrorCode::OutOfOrderSequenceNumber)]
        );
        cluster.isolate(2);
        cluster.wait_until("another broker leads", |it| it.first_partition(TOPIC).leader != NodeId(2)).await;
        assert_eq!(request_unknown_positions().await, [Err(ErrorCode::NotLeaderOrFollower); 3]);
    });
}

#[test]
fn an_isr_below_min_isr_rejects_acks_all_and_stops_the_high_watermark() {
    for_seeds(1, async || {
        let (mut cluster, mut client) = cluster_with_first_record(1, 3, &[2, 3, 4]).await;
        let record = |value| single_record_batch(BatchHeader::PLAIN, value, value);
        cluster.freeze(3);
        cluster.kill(4);
        assert_eq!(
            client.produce_at(2, PARTITION, &record("timed out"), -1).await,
            Err(ErrorCode::RequestTimedOut)
        );
        client.timeout = Duration::from_secs(60);
        assert_eq!(
            client.produce_at(2, PARTITION, &record("waited"), -1).await,
            Err(ErrorCode::NotEnoughReplicasAfterAppend)
        );
        assert_eq!(
            client.produce_at(2, PARTITION, &record("refused"), -1).await,
            Err(ErrorCode::NotEnoughReplicas)
        );
        assert_eq!(client.produce_at(2, PARTITION, &record("acks=1"), 1).await, Ok(3));
        sleep(Duration::from_secs(5)).await;
        assert_eq!(cluster.committed_values(2), ["first"]);
        cluster.heal().await;
        cluster.wait_until_settled().await;
        assert_eq!(cluster.committed_values(4), ["first", "timed out", "waited", "acks=1"]);
        assert_eq!(
            client.produce_at(3, PARTITION, &record("misdirected"), -1).await,
            Err(ErrorCode::NotLeaderOrFollower)
        );
    });
}

#[test]
fn a_new_leader_reports_no_latest_offset_until_it_knows_what_is_committed() {
    for_seeds(1, async || {
        let (mut cluster, mut client) = cluster_with_first_record(1, 3, &[2, 3, 4]).await;
        client.produce_value(TOPIC, "second").await;
        cluster.freeze(4);
        cluster.kill(2);
        cluster
            .wait_until("node 3 leads", |it| it.view(3).unwrap().leader(TOPIC, 0) == Some(NodeId(3)))
            .await;
        let topic = ListOffsetsTopic::default()
            .with_name(text(TOPIC))
            .with_partitions(vec![ListOffsetsPartition::default().with_timestamp(-1)]);
        let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
        let latest = async |version| {
            let response = &client.call(3, version, &request).await?.topics[0].partitions[0];
            to_result(response.error_code).map(|()| response.offset)
        };
        // The new leader's high watermark may be below its predecessor's (KIP-207). Version 4 has no error
        // for that.
        assert_eq!(latest(4).await, Err(ErrorCode::LeaderNotAvailable));
        assert_eq!(latest(5).await, Err(ErrorCode::OffsetNotAvailable));
        cluster.heal().await;
        cluster.wait_until_settled().await;
        assert_eq!(latest(5).await, Ok(2));
    });
}

#[test]
fn deleted_records_are_gone_from_every_replica_also_from_one_that_was_away() {
    for_seeds(2, async || {
        let (mut cluster, mut client) = cluster_with_first_record(3, 0, &[1, 2, 3]).await;
        cluster.shut_down(3).await;
        for value in ["second", "third", "fourth"] {
            client.produce_value(TOPIC, value).await;
        }
        let topic = DeleteRecordsTopic::default()
            .with_name(text(TOPIC))
            .with_partitions(vec![DeleteRecordsPartition::default().with_offset(3)]);
        client.timeout = Duration::from_secs(10);
        let response = client
            .call(1, 2, &DeleteRecordsRequest::default().with_timeout_ms(5000).with_topics(vec![topic]))
            .await
            .unwrap();
        assert_eq!(response.topics[0].partitions[0].low_watermark, 3);
        assert_eq!(cluster.committed_values(2), ["fourth"]);
        cluster.heal().await;
        cluster.wait_until_settled().await;
        assert_eq!(cluster.committed_values(3), ["fourth"]);
    });
}

#[test]
fn a_new_replica_keeps_a_log_start_offset_that_lies_inside_a_batch() {
    for_seeds(5, async || {
        let (cluster, mut client) = cluster_with_first_record(3, 0, &[1]).await;
        let batch = batch_of(BatchHeader::PLAIN, &["a", "b", "c"].map(|value| KeyValue::new("key", value)));
        assert_eq!(client.produce(PARTITION, &batch, -1).await, Ok(1));
        assert_eq!(client.delete_records_at(1, PARTITION, Offset(3)).await, Ok(Offset(3)));
        client.reassign(PARTITION, Some(&[2])).await.unwrap();
        cluster.wait_until("the new replica leads", |it| it.first_partition(TOPIC).leader == NodeId(2)).await;
        cluster.wait_until_settled().await;
        let offsets = cluster.view(2).unwrap().local_partition(TOPIC, 0).unwrap().offsets().unwrap();
        assert_eq!((offsets.log_start_offset, offsets.log_end_offset), (Offset(3), Offset(4)));
    });
}
