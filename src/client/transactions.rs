//! Admin requests to the transaction coordinators: listing and describing transactions, and fencing a
//! producer (KIP-664).

use kafka_protocol::messages::describe_transactions_response::TransactionState;
use kafka_protocol::messages::{
    DescribeTransactionsRequest, FindCoordinatorRequest, InitProducerIdRequest, ListTransactionsRequest,
};

use super::{ClientError, ClientResult, ClusterClient, PartitionKey, check_error_code};
use crate::config::Address;
use crate::protocol::{ErrorCode, text};

/// Kafka's names of the states in which a transaction has begun, and not all of its markers are written.
const OPEN_STATES: [&str; 4] = ["Ongoing", "PrepareCommit", "PrepareAbort", "PrepareEpochFence"];
/// The most transactional ids in one DescribeTransactions request.
const IDS_PER_REQUEST: usize = 1000;
/// The key type of a transactional id in FindCoordinator.
const TRANSACTION_KEY_TYPE: i8 = 1;
/// The transaction timeout that fencing registers. It never applies, because no transaction follows.
const FENCING_TIMEOUT_MS: i32 = 1000;

/// A transactional id, as its coordinator describes it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TransactionDescription {
    pub id: String,
    pub state: String,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub timeout_ms: i32,
    /// When the open transaction began, or `None` if none is open.
    pub started_ms: Option<i64>,
    /// The partitions of the open transaction, sorted.
    pub partitions: Vec<PartitionKey>,
}

impl TransactionDescription {
    fn new(described: &TransactionState) -> Self {
        let mut partitions = Vec::new();
        for topic in &described.topics {
            partitions.extend(topic.partitions.iter().map(|index| (topic.topic.to_string(), *index)));
        }
        partitions.sort();
        let is_open = OPEN_STATES.contains(&described.transaction_state.as_str());
        Self {
            id: described.transactional_id.to_string(),
            state: described.transaction_state.to_string(),
            producer_id: described.producer_id.0,
            producer_epoch: described.producer_epoch,
            timeout_ms: described.transaction_timeout_ms,
            started_ms: is_open.then_some(described.transaction_start_time_ms),
            partitions,
        }
    }

    pub fn is_open(&self) -> bool {
        self.started_ms.is_some()
    }
}

fn check_transaction_error(code: i16, id: &str) -> ClientResult<()> {
    let subject = format!("transactional id {id:?}");
    match ErrorCode::try_from_code(code) {
        Some(ErrorCode::TransactionalIdNotFound) => {
            Err(ClientError::new(format!("{subject} does not exist; see `ottla transaction list --all`")))
        }
        Some(ErrorCode::TransactionalIdAuthorizationFailed) => Err(ClientError::new(format!(
            "{subject} is not authorized for this user; have an administrator allow it with `ottla acl add`"
        ))),
        Some(ErrorCode::ConcurrentTransactions) => Err(ClientError::retriable(format!(
            "the transaction of {subject} has been ended, but not all of its markers are written; \
             see `ottla cluster status` for partitions that cannot be written"
        ))),
        _ => check_error_code(code, None, subject),
    }
}

impl ClusterClient {
    /// Describes the transactional ids of every broker, sorted by id. The brokers leave out those that the
    /// principal may not describe. Unless `producer_ids` is empty, only those producers' ids are listed.
    pub async fn transactions(
        &self,
        only_open: bool,
        producer_ids: &[i64],
    ) -> ClientResult<Vec<TransactionDescription>> {
        let states = OPEN_STATES.iter().filter(|_| only_open).map(|state| text(state));
        let request = ListTransactionsRequest::default()
            .with_state_filters(states.collect())
            .with_producer_id_filters(producer_ids.iter().map(|id| (*id).into()).collect());
        let mut transactions = self.retry(async || self.transactions_once(&request).await).await?;
        transactions.retain(|transaction| !only_open || transaction.is_open());
        transactions.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(transactions)
    }

    async fn transactions_once(
        &self,
        request: &ListTransactionsRequest,
    ) -> ClientResult<Vec<TransactionDescription>> {
        let mut transactions = Vec::new();
        for broker in self.metadata(Some(&[]), false).await?.brokers {
            let listed = self.call_broker(broker.node_id.0, request).await?;
            check_error_code(listed.error_code, None, "listing transactions")?;
            for chunk in listed.transaction_states.chunks(IDS_PER_REQUEST) {
                let ids = chunk.iter().map(|it| it.transactional_id.clone());
                let describe = DescribeTransactionsRequest::default().with_transactional_ids(ids.collect());
                for described in self.call_broker(broker.node_id.0, &describe).await?.transaction_states {
                    // An id may have expired since it was listed.
                    if described.error_code != ErrorCode::TransactionalIdNotFound.code() {
                        check_transaction_error(described.error_code, &described.transactional_id)?;
                        transactions.push(TransactionDescription::new(&described));
                    }
                }
            }
        }
        Ok(transactions)
    }

    pub async fn transaction(&self, id: &str) -> ClientResult<TransactionDescription> {
        let request = DescribeTransactionsRequest::default().with_transactional_ids(vec![text(id)]);
        let attempt = async || {
            let coordinator = self.find_transaction_coordinator(id).await?;
            let described =
                self.call_listed(&coordinator, &request).await?.transaction_states.pop().unwrap_or_default();
            check_transaction_error(described.error_code, id)
                .map(|()| TransactionDescription::new(&described))
        };
        self.retry(attempt).await
    }

    /// Takes the transactional id from its producer, as a new producer would. The coordinator aborts the
    /// ongoing transaction, and this returns once the markers are written.
    pub async fn fence_producer(&self, id: &str) -> ClientResult<()> {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(text(id)))
            .with_transaction_timeout_ms(FENCING_TIMEOUT_MS);
        let attempt = async || {
            let coordinator = self.find_transaction_coordinator(id).await?;
            check_transaction_error(self.call_listed(&coordinator, &request).await?.error_code, id)
        };
        self.retry(attempt).await
    }

    async fn find_transaction_coordinator(&self, id: &str) -> ClientResult<Address> {
        let request =
            FindCoordinatorRequest::default().with_key(text(id)).with_key_type(TRANSACTION_KEY_TYPE);
        let response = self.call_any(&request).await?;
        // The message says why `__transaction_state` cannot be created, if that is the cause.
        let subject = format!("transactional id {id:?}");
        check_error_code(response.error_code, response.error_message.as_ref(), subject)?;
        Ok(Address { host: response.host.to_string(), port: response.port as u16 })
    }
}
