//! DescribeTransactions (KIP-664).

use kafka_protocol::messages::DescribeTransactionsRequest;
use kafka_protocol::messages::describe_transactions_response::*;

use crate::api::prelude::*;
use crate::transaction::Transaction;

pub const VERSIONS: Versions = 0..=0;
pub const SHAPE: Shape = shape!(transactional_ids: STRINGS);

pub async fn handle(
    call: &Call,
    mut request: DescribeTransactionsRequest,
    see: Right,
    see_topic: Right,
) -> Reply {
    keep_first(&mut request.transactional_ids, Clone::clone);
    let states = ask_each(request.transactional_ids, |id| async move {
        let found = async {
            call.check(see, &id)?;
            call.transactions
                .run(&id, |shard, _, id| {
                    shard.get(id).map(describe).ok_or(ErrorCode::TransactionalIdNotFound)
                })
                .await
        };
        let found = found.await;
        let (code, mut state) = (found.code(), found.unwrap_or_default());
        state.topics.retain(|topic| call.may(see_topic, &topic.topic));
        state.with_transactional_id(id).with_error_code(code)
    });
    call.reply(DescribeTransactionsResponse::default().with_transaction_states(states.await))
}

fn describe(transaction: &Transaction) -> TransactionState {
    let topics = transaction
        .by_topic()
        .into_iter()
        .map(|(name, indexes)| TopicData::default().with_topic(text(name)).with_partitions(indexes));
    TransactionState::default()
        .with_transaction_state(transaction.state.name().into())
        .with_transaction_timeout_ms(transaction.timeout_ms)
        .with_transaction_start_time_ms(transaction.started_ms)
        .with_producer_id(transaction.producer.id.0.into())
        .with_producer_epoch(transaction.producer.epoch.0)
        .with_topics(topics.collect())
}
