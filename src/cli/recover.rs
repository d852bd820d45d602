//! `ottla recover`: shows what a recovery would lose, and carries it out. The `recover` module does the work.

use std::collections::BTreeSet;
use std::net::{TcpStream, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use clap::Args;
use serde_json::{Value, json};

use super::output::{CliResult, CommandOutput, comma_separated, count_with_noun, note};
use crate::config::Address;
use crate::platform::{Disk, OsDisk, in_parallel};
use crate::recover::{Loss, Losses, RecoveryPlan, RecoveryRequest};
use crate::storage::{DataDir, NodeIdentity};
use crate::types::{Id, NodeId};

/// The most partitions in the table. JSON has them all.
const MAX_ROWS: usize = 200;

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  ottla recover --data-dir /var/lib/ottla
  ottla recover --data-dir /var/lib/ottla --keep 4,5 --execute")]
pub struct Recover {
    /// The data of a stopped controller that has survived
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// Other brokers whose disks have survived, and whose replicas are to be kept
    #[arg(long, value_name = "ID,...", value_delimiter = ',', value_parser = clap::value_parser!(i32).range(0..))]
    keep: Vec<i32>,
    /// For the directory of a broker in --keep: the id that the recovery of the controller has printed
    #[arg(long, value_name = "ID", requires = "keep", value_parser = parse_id)]
    rejoin: Option<Id>,
    /// Apply the plan without asking. It cannot be undone
    #[arg(long)]
    execute: bool,
    /// JSON in place of text
    #[arg(long)]
    json: bool,
}

fn parse_id(text: &str) -> Result<Id, &'static str> {
    Id::parse(text).ok_or("give the id of 22 characters that `ottla recover` printed")
}

impl Recover {
    pub fn run(self) -> CliResult {
        let dir = DataDir::open_existing(&self.data_dir).map_err(|error| error.to_string())?;
        let mut output = CommandOutput::new(self.json);
        output.set_ignore_closed_pipe(self.execute);
        let disk: Arc<dyn Disk> = Arc::new(OsDisk);
        let request =
            RecoveryRequest { kept: self.keep.into_iter().map(NodeId).collect(), rejoin: self.rejoin };
        let Some(plan) = RecoveryPlan::prepare(disk.clone(), &dir.path, request.clone())? else {
            // A run that was killed at its very end has not printed the id that the kept brokers need.
            let identity = NodeIdentity::read_any(&disk, &dir.path).map_err(|error| error.to_string())?;
            let cluster = identity.and_then(|identity| identity.cluster());
            let text = "This directory needs no recovery, or has been recovered already. Start its node.";
            let summary =
                json!({ "needed": false, "applied": false, "rejoin": cluster.map(|id| id.to_string()) });
            output.show(summary, |output, _| output.line(text))?;
            cluster
                .filter(|_| self.rejoin.is_none())
                .inspect(|cluster| print_rejoin_step(*cluster, &request.kept));
            return output.flush();
        };
        let losses = plan.losses()?;
        let mut summary = summarize(&plan, &losses);
        if !output.is_json {
            print_plan(&mut output, &plan, &losses, &summary)?;
        }
        output.flush()?;
        for (node, address) in listening(plan.dropped_nodes()) {
            note(format_args!(
                "Warning: something listens at {address}, where node {node} ran. If a majority of the voters \
                 still have their disks, start them instead, which loses nothing."
            ));
        }
        let applied = output.confirm(self.execute)?;
        if applied {
            plan.execute()?;
            summary["rejoin"] = plan.successor().0.to_string().into();
            print_next_steps(&plan, &losses);
        }
        summary["applied"] = applied.into();
        output.show(summary, |_, _| Ok(())).and(output.flush())
    }
}

fn loss_name(loss: Loss) -> &'static str {
    match loss {
        Loss::InSync => "in-sync",
        Loss::Behind => "behind",
        Loss::Lost => "lost",
    }
}

fn count(losses: &Losses, loss: Loss) -> usize {
    losses.partitions.iter().filter(|it| it.loss == loss).count()
}

fn summarize(plan: &RecoveryPlan, losses: &Losses) -> Value {
    let partitions = losses.partitions.iter().map(|it| {
        json!({
            "topic": &*it.name.topic,
            "partition": it.name.partition,
            "state": loss_name(it.loss),
            "survivors": Value::from_iter(it.replicas.iter().map(|node| node.0)),
            "end_offset": it.log_end_offset.map(|offset| offset.0),
            "last_timestamp": it.last_timestamp_ms,
        })
    });
    json!({
        "needed": true,
        "cluster_id": plan.cluster_name(),
        "node_id": plan.node().0,
        "kept_nodes": Value::from_iter(plan.successor().1.iter().map(|node| node.0)),
        "dropped_nodes": Value::from_iter(plan.dropped_nodes().iter().map(|(node, _)| node.0)),
        "in_sync": count(losses, Loss::InSync),
        "behind": count(losses, Loss::Behind),
        "lost": count(losses, Loss::Lost),
        "partitions": Value::from_iter(partitions),
        "set_aside": Value::from_iter(losses.unknown.iter().map(ToString::to_string)),
        "rejoin": null,
    })
}

fn format_time(time_ms: i64) -> Option<String> {
    // The formatter fails from the year 10000 on, and a producer may have sent any timestamp.
    let time = u64::try_from(time_ms).ok().filter(|time_ms| *time_ms < 253_402_300_800_000)?;
    Some(humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(time)).to_string())
}

fn print_plan(
    output: &mut CommandOutput,
    plan: &RecoveryPlan,
    losses: &Losses,
    summary: &Value,
) -> CliResult {
    let node = plan.node();
    if plan.cluster_name().is_none() {
        return output.line(format_args!(
            "Node {node} joins the recovered cluster. It keeps its replicas, and sets any aside as a -stray \
             directory that the recovered metadata does not give it."
        ));
    }
    output.line(format_args!(
        "Node {node} becomes the only voter. The dropped nodes are refused from then on."
    ))?;
    output.fields(summary, &["cluster_id", "kept_nodes", "dropped_nodes"])?;
    output.line("")?;
    let last_write =
        losses.partitions.iter().filter_map(|it| it.last_timestamp_ms).max().and_then(format_time);
    let last_write = last_write.map(|time| format!(" Its newest record is from {time}.")).unwrap_or_default();
    let meanings = [
        (Loss::InSync, "in sync: a survivor held every record that was acknowledged with acks=all"),
        (Loss::Behind, "behind: acknowledged records from the end offset on may be lost"),
        (Loss::Lost, "lost: no survivor has a replica, so each starts again empty"),
    ];
    for (loss, meaning) in meanings {
        output.line(format_args!("{} {meaning}", count_with_noun(count(losses, loss), "partition")))?;
    }
    output.line(format_args!(
        "That is as of when node {node} last heard from the cluster. Whatever the cluster did after that is \
         lost, and so is what the node had not synced if it lost power.{last_write}"
    ))?;
    if losses.has_tiered_records {
        output.line(
            "A tiered partition also ends where its survivor's log does. The store may have later records, which only \
             `ottla restore --from` with the remote.storage.url brings back.",
        )?;
    }
    let at_risk =
        summary["partitions"].as_array().into_iter().flatten().filter(|it| it["state"] != "in-sync");
    let mut rows: Vec<_> = at_risk.cloned().collect();
    let hidden = rows.drain(MAX_ROWS.min(rows.len())..).count();
    if !rows.is_empty() {
        for row in &mut rows {
            row["last_record"] = row["last_timestamp"].as_i64().and_then(format_time).into();
        }
        output.line("")?;
        output.table(
            &rows.into(),
            &["topic", "partition", "state", "survivors", "end_offset", "last_record"],
        )?;
    }
    if hidden > 0 {
        output.line(format_args!("and {hidden} more, which --json lists"))?;
    }
    if let Some(first) = losses.unknown.first() {
        output.line(format_args!(
            "The metadata does not know {}, such as {first}. The next start keeps each as a -stray directory.",
            count_with_noun(losses.unknown.len(), "partition")
        ))?;
    }
    Ok(())
}

fn print_next_steps(plan: &RecoveryPlan, losses: &Losses) {
    note(format_args!("Recovered. Start node {} with its usual settings.", plan.node()));
    if plan.cluster_name().is_none() {
        return;
    }
    let (cluster, kept) = plan.successor();
    print_rejoin_step(cluster, kept);
    if count(losses, Loss::InSync) < losses.partitions.len() {
        note(
            "Before producers write again, look for groups whose offsets are past the end of a partition with \
             `ottla group describe`, and for hanging transactions with `ottla transaction list`.",
        );
    }
    note(
        "To grow again, start the dropped nodes with empty data directories, and run: \
         ottla topic alter --all --replication-factor 3",
    );
}

fn print_rejoin_step(cluster: Id, kept: &BTreeSet<NodeId>) {
    if !kept.is_empty() {
        note(format_args!(
            "Stop each kept broker, and before you start it again run: ottla recover --data-dir DIR \
             --keep {} --rejoin {cluster} --execute",
            comma_separated(kept)
        ));
    }
}

/// The nodes whose address accepts a connection. Nothing is sent.
fn listening(nodes: Vec<(NodeId, Option<Address>)>) -> Vec<(NodeId, Address)> {
    let listens = |(node, address): &(NodeId, Option<Address>)| {
        let address = address.clone()?;
        let resolved = (&*address.host, address.port).to_socket_addrs().ok()?.next()?;
        TcpStream::connect_timeout(&resolved, Duration::from_secs(1)).ok().map(|_| (*node, address))
    };
    in_parallel(&nodes, listens).into_iter().flatten().collect()
}
