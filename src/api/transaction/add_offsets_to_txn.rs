//! AddOffsetsToTxn, which adds a group's partition of `__consumer_offsets` to a transaction.

use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};

use crate::api::prelude::*;
use crate::coordinator::partition_for;
use crate::types::{CONSUMER_OFFSETS, Producer, TopicName, TopicPartition};

pub const VERSIONS: Versions = 0..=4;
pub const SHAPE: Shape =
    shape!(transactional_id: STRING, producer_id: I64, producer_epoch: I16, group_id: STRING);

pub async fn handle(call: &Call, request: AddOffsetsToTxnRequest, write: Right, read: Right) -> Reply {
    if let Err(code) =
        call.check(write, &request.transactional_id).and_then(|()| call.check(read, &request.group_id))
    {
        return call.refuse::<AddOffsetsToTxnResponse>(code);
    }
    // A producer may get here before anyone has looked for a group's coordinator.
    let partitions =
        call.replicas.view().image.topics.get(CONSUMER_OFFSETS).map(|topic| topic.partitions.len());
    let partition = partition_for(
        &request.group_id,
        partitions.unwrap_or(call.config.broker.offsets_partitions as usize),
    );
    let name =
        TopicPartition { topic: TopicName::new(CONSUMER_OFFSETS).expect("the name is legal"), partition };
    let producer = Producer::new(request.producer_id.0, request.producer_epoch);
    let added = call.transactions.run(&request.transactional_id, move |shard, step, id| {
        shard.add_partitions(step, id, producer, &[name], 0)
    });
    call.reply(AddOffsetsToTxnResponse::default().with_error_code(call.fencing_code(&added.await, 2)))
}
