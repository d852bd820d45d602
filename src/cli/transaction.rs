//! `ottla transaction`: lists, describes and aborts transactions.
//!
//! A transaction that its coordinator has is aborted only through that coordinator, so that it stays atomic.
//! A marker is written by hand only for a hanging one.

use std::collections::BTreeSet;

use clap::{ArgGroup, Subcommand};
use serde_json::{Value, json};

use super::output::{CliResult, CommandOutput, count_with_noun, note};
use super::partition_list::{name_partitions, partitions_as_json};
use super::units::seconds_since;
use crate::client::{ClusterClient, OpenTransaction, PartitionKey, TransactionDescription, TransactionOwner};

const COLUMNS: [&str; 5] = ["id", "state", "producer_id", "age_seconds", "partitions"];

#[derive(Debug, Subcommand)]
pub enum TransactionCommand {
    /// List the open transactions, and those that hang in a partition because no coordinator has them
    #[command(after_help = "Examples:\n  ottla transaction list\n  ottla transaction list --all --json")]
    List {
        /// Include the transactional ids that have no open transaction
        #[arg(long)]
        all: bool,
    },
    /// Show a transactional id's producer, and its transaction's state and partitions
    #[command(after_help = "Examples:\n  ottla transaction describe billing-1")]
    Describe { id: String },
    /// Abort an open transaction and fence its producer, or abort a hanging one. The plan is shown first
    #[command(group(ArgGroup::new("which").args(["id", "topic"]).required(true)))]
    #[command(after_help = "Examples:\n  ottla transaction abort billing-1\n  \
                      ottla transaction abort --topic orders --partition 0 --execute")]
    Abort {
        /// The transactional id
        id: Option<String>,
        /// The topic in which a transaction hangs
        #[arg(long, requires = "partition")]
        topic: Option<String>,
        /// The partition in which a transaction hangs
        #[arg(long, value_name = "N", conflicts_with = "id")]
        partition: Option<i32>,
        /// Only this producer's hanging transaction [default: all that hang in the partition]
        #[arg(long, value_name = "N", conflicts_with = "id")]
        producer_id: Option<i64>,
        /// Apply the plan without asking
        #[arg(long)]
        execute: bool,
    },
}

impl TransactionCommand {
    pub async fn run(self, cluster: &ClusterClient, output: &mut CommandOutput) -> CliResult {
        match self {
            Self::List { all } => list(cluster, output, all).await,
            Self::Describe { id } => {
                let transaction = cluster.transaction(&id).await?;
                output.show(coordinated_row(&transaction, true), |output, row| {
                    let fields = [
                        "id",
                        "state",
                        "producer_id",
                        "producer_epoch",
                        "timeout_ms",
                        "age_seconds",
                        "partitions",
                    ];
                    output.fields(row, &fields)
                })
            }
            Self::Abort { id: Some(id), execute, .. } => abort_by_id(cluster, output, &id, execute).await,
            Self::Abort { id: None, topic, partition, producer_id, execute } => {
                let partition = topic.zip(partition).expect("the arguments require an id or a partition");
                abort_hanging(cluster, output, &partition, producer_id, execute).await
            }
        }
    }
}

async fn list(cluster: &ClusterClient, output: &mut CommandOutput, all: bool) -> CliResult {
    let is_json = output.is_json;
    let mut transactions = cluster.transactions(!all, &[]).await?;
    transactions.sort_by_key(|transaction| transaction.started_ms.unwrap_or(i64::MAX));
    let scan = cluster.scan_open_transactions(None).await?;
    let mut doubt = cluster.transaction_coordinator_epochs().await.err();
    let mut rows = Vec::new();
    for (open, owner) in cluster.find_transaction_owners(scan.open).await? {
        match owner {
            TransactionOwner::Coordinator { .. } => {}
            TransactionOwner::Nobody { id } => rows.push(uncoordinated_row(&open, id, "Hanging", is_json)),
            TransactionOwner::Unknown(why) => {
                rows.push(uncoordinated_row(&open, None, "Unknown", is_json));
                doubt = Some(why);
            }
        }
    }
    let has_hanging = rows.iter().any(|row| row["state"] == "Hanging");
    rows.extend(transactions.iter().map(|transaction| coordinated_row(transaction, is_json)));
    output.show(rows, |output, rows| output.table(rows, &COLUMNS))?;
    output.flush()?;
    if has_hanging {
        note(
            "No coordinator will end a hanging transaction. \
             Use `ottla transaction abort --topic T --partition N`.",
        );
    }
    if let Some(why) = doubt {
        note(format_args!("The list may be incomplete, because {why}."));
    }
    if !scan.skipped.is_empty() {
        note(format_args!(
            "Not searched for hanging transactions, for lack of a leader or of the right to read: {}.",
            name_partitions(&scan.skipped)
        ));
    }
    Ok(())
}

fn partitions_cell(partitions: &[PartitionKey], in_full: bool) -> Value {
    if in_full || partitions.is_empty() {
        partitions_as_json(partitions)
    } else {
        name_partitions(partitions).into()
    }
}

/// Returns the row of a transactional id that a coordinator has described.
fn coordinated_row(transaction: &TransactionDescription, in_full: bool) -> Value {
    json!({
        "id": transaction.id,
        "state": transaction.state,
        "producer_id": transaction.producer_id,
        "producer_epoch": transaction.producer_epoch,
        "timeout_ms": transaction.timeout_ms,
        "started_ms": transaction.started_ms,
        "age_seconds": transaction.started_ms.and_then(seconds_since),
        "partitions": partitions_cell(&transaction.partitions, in_full),
        "first_offset": null,
    })
}

/// Returns the row of a transaction that only a partition knows. Its age counts from its last record.
fn uncoordinated_row(open: &OpenTransaction, id: Option<String>, state: &str, in_full: bool) -> Value {
    json!({
        "id": id,
        "state": state,
        "producer_id": open.producer_id,
        "producer_epoch": open.producer_epoch,
        "timeout_ms": null,
        "started_ms": null,
        "age_seconds": seconds_since(open.last_timestamp_ms),
        "partitions": partitions_cell(std::slice::from_ref(&open.partition), in_full),
        "first_offset": open.first_offset,
    })
}

async fn abort_by_id(
    cluster: &ClusterClient,
    output: &mut CommandOutput,
    id: &str,
    execute: bool,
) -> CliResult {
    output.set_ignore_closed_pipe(execute);
    let planned = cluster.transaction(id).await?;
    if planned.state != "Ongoing" {
        let remedy = if planned.is_open() {
            "its outcome is decided, and the coordinator ends it once all of its partitions can be written"
        } else {
            "`ottla transaction list` shows those that are open or hang"
        };
        return Err(
            format!("{id:?} has no transaction to abort: its state is {}; {remedy}", planned.state).into()
        );
    }
    let rows = json!([coordinated_row(&planned, output.is_json)]);
    if !output.is_json {
        output.table(&rows, &COLUMNS)?;
        output.line(
            "Aborting discards its records, and fences its producer, which fails until it is restarted.",
        )?;
    }
    let applied = output.confirm(execute)?;
    if applied {
        // The user may have taken a while to agree, and the producer may have gone on.
        let current = cluster.transaction(id).await?;
        if current.state != planned.state || current.started_ms != planned.started_ms {
            return Err(format!("that transaction of {id:?} has ended meanwhile; nothing was changed").into());
        }
        cluster.fence_producer(id).await?;
        note(format_args!("Fenced the producer of {id:?}, which aborts the transaction that it had open"));
    }
    output.show(json!({ "applied": applied, "plan": rows }), |_, _| Ok(()))
}

async fn abort_hanging(
    cluster: &ClusterClient,
    output: &mut CommandOutput,
    partition: &PartitionKey,
    producer_id: Option<i64>,
    execute: bool,
) -> CliResult {
    output.set_ignore_closed_pipe(execute);
    let is_json = output.is_json;
    let planned = find_hanging(cluster, partition, producer_id).await?;
    let rows = Value::from_iter(
        planned.iter().map(|(open, id)| uncoordinated_row(open, id.clone(), "Hanging", is_json)),
    );
    if !is_json {
        output.table(&rows, &["id", "state", "producer_id", "age_seconds", "partitions", "first_offset"])?;
        output.line(
            "Aborting discards its records in this partition, and lets read_committed consumers go on.",
        )?;
    }
    let applied = output.confirm(execute)?;
    if applied {
        // The user may have taken a while to agree, so abort only what was shown and still hangs.
        let mut hanging = find_hanging(cluster, partition, producer_id).await?;
        hanging.retain(|(open, _)| planned.iter().any(|(shown, _)| shown.first_offset == open.first_offset));
        for (open, _) in &hanging {
            cluster.abort_hanging_transaction(open).await?;
        }
        note(format_args!("Aborted {}", count_with_noun(hanging.len(), "hanging transaction")));
    }
    output.show(json!({ "applied": applied, "plan": rows }), |_, _| Ok(()))
}

/// Returns the transactions that hang in a partition, each with its transactional id if that is known. Fails,
/// and says why, if there is none.
async fn find_hanging(
    cluster: &ClusterClient,
    partition: &PartitionKey,
    producer_id: Option<i64>,
) -> CliResult<Vec<(OpenTransaction, Option<String>)>> {
    let (topic, index) = partition;
    let metadata = cluster.topic_metadata(topic).await?;
    if metadata.partitions.iter().all(|it| it.partition_index != *index) {
        return Err(format!("topic {topic:?} has no partition {index}; see `ottla topic describe`").into());
    }
    let mut scan = cluster.scan_open_transactions(Some(&BTreeSet::from([partition.clone()]))).await?;
    if !scan.skipped.is_empty() {
        let why =
            "has no leader, or this user may not read it; see `ottla topic describe` and `ottla acl list`";
        return Err(format!("{topic}-{index} {why}").into());
    }
    scan.open.retain(|open| producer_id.is_none_or(|wanted| wanted == open.producer_id));
    let mut refusal = format!("{topic}-{index} has no such open transaction; see `ottla transaction list`");
    let mut hanging = Vec::new();
    for (open, owner) in cluster.find_transaction_owners(scan.open).await? {
        match owner {
            TransactionOwner::Nobody { id } => hanging.push((open, id)),
            TransactionOwner::Coordinator { id, .. } => {
                refusal = format!(
                    "the transaction in {topic}-{index} does not hang: its coordinator still has it open; \
                     abort all of it with `ottla transaction abort {id:?}`"
                );
            }
            TransactionOwner::Unknown(why) => {
                refusal =
                    format!("cannot tell whether the transaction in {topic}-{index} hangs, because {why}");
            }
        }
    }
    if hanging.is_empty() { Err(refusal.into()) } else { Ok(hanging) }
}
