//! `ottla cluster voter`: adds and removes voters of the metadata quorum (KIP-853). The directory id that the
//! requests need is looked up in the quorum.

use clap::Subcommand;

use super::NodeChange;
use super::report::{Report, some_of};
use crate::cli::output::CliResult;
use crate::client::{ClusterClient, QuorumRoster, RosterEntry, VoterEndpoint};
use crate::config::Address;
use crate::protocol::ErrorCode;
use crate::types::Id;

#[derive(Debug, Subcommand)]
pub enum VoterCommand {
    /// Give a running controller a vote
    #[command(after_help = "Examples:\n  ottla cluster voter add 4 --execute\n  \
                      ottla cluster voter add 4 --endpoint CONTROLLER://kafka-4:9093 --execute")]
    Add {
        #[command(flatten)]
        node: NodeChange,
        /// The node's controller listener, which only Apache Kafka must be told
        #[arg(long, value_name = "LISTENER://HOST:PORT", value_parser = parse_endpoint)]
        endpoint: Option<VoterEndpoint>,
    },
    /// Take a controller's vote away. It goes on running, and keeps its replicas
    #[command(after_help = "Examples:\n  ottla cluster voter remove 4 --execute")]
    Remove(NodeChange),
}

fn parse_endpoint(text: &str) -> Result<VoterEndpoint, String> {
    let parts = text.split_once("://").filter(|(listener, _)| !listener.is_empty());
    let (listener, address) = parts.ok_or("write it as CONTROLLER://HOST:PORT")?;
    Ok(VoterEndpoint { listener: listener.to_uppercase(), address: Address::parse(address)? })
}

pub async fn run(cluster: &ClusterClient, report: &mut Report<'_>, command: VoterCommand) -> CliResult {
    let roster = cluster.quorum_roster().await?;
    match command {
        VoterCommand::Add { node, endpoint } => add(cluster, report, &roster, &node, endpoint.as_ref()).await,
        VoterCommand::Remove(node) => remove(cluster, report, &roster, &node).await,
    }
}

async fn add(
    cluster: &ClusterClient,
    report: &mut Report<'_>,
    roster: &QuorumRoster,
    node: &NodeChange,
    endpoint: Option<&VoterEndpoint>,
) -> CliResult {
    let id = node.id;
    let Some(observer) = observer_to_add(roster, id)? else {
        show_voters(report, roster, id, true)?;
        return report.line(format_args!("Node {id} is a voter already."));
    };
    if cluster.report_of(id).await.is_some_and(|it| !it.is_controller) {
        return Err(format!(
            "node {id} is only a broker. Only a node with `controller` in its process.roles can vote"
        )
        .into());
    }
    if endpoint.is_none() && !cluster.runs_ottla().await? {
        return Err(format!(
            "this cluster must be told where node {id} listens; add --endpoint CONTROLLER://HOST:PORT"
        )
        .into());
    }
    show_voters(report, roster, id, true)?;
    if !report.confirm(node.execute)? {
        return Ok(());
    }
    match cluster.add_voter(observer, endpoint).await {
        Ok(()) => report.line(format_args!("Node {id} is now a voter.")),
        // The quorum lists brokers as observers too, and without a report only this timeout hints at one.
        Err(error) if error.code == Some(ErrorCode::RequestTimedOut) => {
            Err(format!("{error}. Only a node with `controller` in its process.roles can vote").into())
        }
        Err(error) => Err(error.into()),
    }
}

async fn remove(
    cluster: &ClusterClient,
    report: &mut Report<'_>,
    roster: &QuorumRoster,
    node: &NodeChange,
) -> CliResult {
    let id = node.id;
    let voter = voter_to_remove(roster, id)?;
    show_voters(report, roster, id, false)?;
    let Some(voter) = voter else { return report.line(format_args!("Node {id} is not a voter.")) };
    if report.confirm(node.execute)? {
        match cluster.remove_voter(voter).await {
            Err(error) if error.is_retriable => {
                return Err(format!(
                    "{error}. The vote may have been removed all the same; `ottla cluster status` shows the \
                     voters"
                )
                .into());
            }
            outcome => outcome?,
        }
        report.line(format_args!(
            "Node {id} is no longer a voter. It asks for a vote again at its next start if its settings list \
             it in controller.quorum.voters, or have controller.quorum.auto.join.enable."
        ))?;
    }
    Ok(())
}

/// Shows the voters now, and after node `id` has got or lost its vote.
fn show_voters(report: &mut Report<'_>, roster: &QuorumRoster, id: i32, is_added: bool) -> CliResult {
    let mut before: Vec<_> = roster.voters.iter().map(|it| it.id).collect();
    before.sort_unstable();
    let mut after: Vec<_> = before.iter().copied().filter(|it| *it != id).collect();
    after.extend(is_added.then_some(id));
    after.sort_unstable();
    if before != after {
        report.line(format_args!(
            "The voters change from [{}] to [{}].",
            some_of(&before),
            some_of(&after)
        ))?;
        warn_of_even_count(report, after.len())?;
    }
    report.set("id", id);
    report.set("voters_before", before);
    report.set("voters_after", after);
    Ok(())
}

pub fn warn_of_even_count(report: &mut Report<'_>, voters: usize) -> CliResult {
    if !voters.is_multiple_of(2) {
        return Ok(());
    }
    report.warn(format!(
        "A quorum of {voters} survives no more failures than a quorum of {}. Aim for an odd number of \
         voters.",
        voters.saturating_sub(1)
    ))
}

/// Returns the running observer with this id, or `None` if the node votes already. Fails if it cannot vote.
pub fn observer_to_add(roster: &QuorumRoster, id: i32) -> Result<Option<&RosterEntry>, String> {
    let voter = roster.voters.iter().find(|it| it.id == id);
    let observer = roster.observers.iter().find(|it| it.id == id && it.is_up);
    match (voter, observer) {
        (Some(voter), Some(_)) if !voter.is_up => Err(format!(
            "the vote of node {id} belongs to a data directory that it no longer has; take that away first \
             with `ottla cluster voter remove {id}`"
        )),
        (Some(_), _) => Ok(None),
        (None, Some(_)) => check_dynamic(roster).map(|()| observer),
        (None, None) => Err(format!(
            "no node {id} follows the quorum; start it with `controller` in its process.roles, and with this \
             cluster's controller.quorum.bootstrap.servers"
        )),
    }
}

/// Returns the voter with this id, or `None` if there is none. Fails if the quorum cannot do without it.
pub fn voter_to_remove(roster: &QuorumRoster, id: i32) -> Result<Option<&RosterEntry>, String> {
    let Some(voter) = roster.voters.iter().find(|it| it.id == id) else { return Ok(None) };
    let others = roster.voters.len() - 1;
    if others == 0 {
        return Err(format!(
            "node {id} is the last voter; first give another controller a vote with \
             `ottla cluster voter add ID`"
        ));
    }
    let down: Vec<_> = roster.voters.iter().filter(|it| it.id != id && !it.is_up).map(|it| it.id).collect();
    if 2 * (others - down.len()) <= others {
        return Err(format!(
            "the quorum would be lost without node {id}, because these voters are down: {}; start them, or \
             remove them first",
            some_of(down)
        ));
    }
    check_dynamic(roster).map(|()| Some(voter))
}

fn check_dynamic(roster: &QuorumRoster) -> Result<(), String> {
    if roster.voters.iter().all(|it| it.directory != Id::NONE) {
        return Ok(());
    }
    Err("the voters of this cluster are fixed by controller.quorum.voters; only a Kafka cluster at \
         kraft.version 1 can change them"
        .into())
}
