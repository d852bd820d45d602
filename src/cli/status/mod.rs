//! `ottla cluster status`, which shows the cluster, and `ottla cluster check`, which judges it.
//!
//! Both look the same way: [`survey`] asks the nodes, and [`picture`] puts the responses together. Neither
//! ever shows the cluster as better than it is: what cannot be found out is reported as unknown.

mod advice;
mod display;
mod findings;
mod moves;
mod nodes;
mod partitions;
mod picture;
mod quorum;
mod survey;
#[cfg(test)]
mod tests;
mod tiering;

use serde_json::{Value, json};

use self::findings::Finding;
use self::picture::ClusterStatus;
use super::output::{CliResult, CommandOutput, count_with_noun};
use crate::client::ClusterClient;

/// Prints the status, and fails if no controller is active.
pub(super) async fn show(cluster: &ClusterClient, output: &mut CommandOutput) -> CliResult {
    let status = ClusterStatus::read(cluster).await?;
    // The exit code must tell the truth even if the reader stops early.
    output.set_ignore_closed_pipe(true);
    if output.is_json {
        output.json(&display::to_json(&status))?;
    } else {
        display::print(&status, output)?;
        let problems = findings::problems(&status).len();
        if problems > 0 {
            output.write_raw(b"\n")?;
            let problems = count_with_noun(problems, "problem");
            output
                .line(format_args!("`ottla cluster check` gives the cause and the remedy of {problems}."))?;
        }
    }
    match findings::quorum_problem(&status) {
        Some(finding) if status.quorum.is_lost() => {
            Err(format!("{}; {}", finding.cause, finding.remedy).into())
        }
        _ => Ok(()),
    }
}

/// Prints the findings, and fails if any of them is more than advice.
pub(super) async fn check(cluster: &ClusterClient, output: &mut CommandOutput) -> CliResult {
    let status = ClusterStatus::read(cluster).await?;
    let problems = findings::problems(&status);
    let advice = advice::advice(&status);
    output.set_ignore_closed_pipe(true);
    let as_problems = problems.iter().map(|finding| finding_json(finding, "problem"));
    let as_advice = advice.iter().map(|finding| finding_json(finding, "advice"));
    let all = Value::from_iter(as_problems.chain(as_advice));
    output.show(json!({ "healthy": problems.is_empty(), "findings": all }), |output, _| {
        for (label, findings) in [("Problem", &problems), ("Advice", &advice)] {
            for Finding { code, cause, remedy, .. } in findings {
                output.line(format_args!("{label} ({code}): {cause}"))?;
                output.line(format_args!("  Remedy: {remedy}"))?;
            }
        }
        if problems.is_empty() {
            let nodes = count_with_noun(status.nodes.len(), "node");
            let partitions = count_with_noun(status.partitions.count, "partition");
            output.line(format_args!("The cluster is healthy, with {nodes} and {partitions}."))?;
        }
        Ok(())
    })?;
    match problems.len() {
        0 => Ok(()),
        count => Err(format!("the check has found {}", count_with_noun(count, "problem")).into()),
    }
}

fn finding_json(finding: &Finding, severity: &str) -> Value {
    json!({
        "code": finding.code,
        "severity": severity,
        "node": finding.node.map(|node| node.0),
        "cause": finding.cause,
        "remedy": finding.remedy,
    })
}
