//! A partition's leader asks a transaction's coordinator, wherever that is, whether a write belongs to it (KIP-890).

use crate::api::Services;
use crate::coordinator::partition_for;
use crate::network::rpc;
use crate::protocol::{ErrorCode, message};
use crate::transaction::Enrol;
use crate::types::{NodeId, Producer, TRANSACTION_STATE, TopicPartition};

message! {
    pub struct Enrolment {
        pub id: String,
        pub producer: Producer,
        pub partitions: Vec<TopicPartition>,
        pub how: Enrol,
    }
}

rpc!(Enrolment: Enrol -> Result<(), ErrorCode>;);

impl Services {
    pub(in crate::api) async fn enrol(&self, enrolment: Enrolment) -> Result<(), ErrorCode> {
        let view = self.replicas.view();
        let states = view.image.topics.get(TRANSACTION_STATE).map(|topic| &topic.partitions);
        match states.map(|states| states[partition_for(&enrolment.id, states.len()) as usize].leader) {
            Some(NodeId::NONE) => Err(ErrorCode::CoordinatorNotAvailable),
            Some(leader) if leader != view.node => {
                self.call_broker(leader, &enrolment).await.unwrap_or(Err(ErrorCode::CoordinatorNotAvailable))
            }
            _ => self.enrol_here(enrolment).await,
        }
    }

    pub(in crate::api) async fn enrol_here(&self, enrolment: Enrolment) -> Result<(), ErrorCode> {
        self.transactions.enrol(&enrolment.id, enrolment.producer, enrolment.partitions, enrolment.how).await
    }
}
