//! Writes a node's faults to the log: once when one begins, rarely while it lasts, and once when it is over.

use std::time::Duration;

use tokio::time::Instant;

use crate::membership::NodeProblem;

/// How often a fault that lasts is logged again.
const REPEAT_INTERVAL: Duration = Duration::from_secs(300);
/// How soon a fault is logged again if its description has changed, as when another voter goes missing.
const CHANGE_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(super) struct HealthLog {
    /// The fault that lasts, as it was last logged.
    ongoing: Option<LoggedFault>,
}

#[derive(Debug)]
struct LoggedFault {
    problem: NodeProblem,
    began_at: Instant,
    logged_at: Instant,
}

#[derive(Debug, PartialEq, Eq)]
enum Line {
    Fault(String),
    Recovery(String),
}

impl HealthLog {
    /// Takes in the node's present fault, or that it has none, and logs what is due.
    pub(super) fn note(&mut self, fault: Option<&NodeProblem>, now: Instant) {
        match self.due_line(fault, now) {
            Some(Line::Fault(text)) => tracing::warn!("{text}"),
            Some(Line::Recovery(text)) => tracing::info!("{text}"),
            None => {}
        }
    }

    fn due_line(&mut self, fault: Option<&NodeProblem>, now: Instant) -> Option<Line> {
        let Some(problem) = fault else {
            let over = self.ongoing.take()?;
            let recovery = match over.problem.code.as_str() {
                NodeProblem::FENCED => "this broker is no longer fenced",
                NodeProblem::REFUSED_BY_LEADERS => "no leader refuses this broker any more",
                _ => "this node is now in touch with an active controller",
            };
            return Some(Line::Recovery(format!("{recovery}, after {} s", (now - over.began_at).as_secs())));
        };
        let mut began_at = now;
        if let Some(ongoing) = &self.ongoing {
            let interval = if ongoing.problem == *problem { REPEAT_INTERVAL } else { CHANGE_INTERVAL };
            if now < ongoing.logged_at + interval {
                return None;
            }
            began_at = ongoing.began_at;
        }
        self.ongoing = Some(LoggedFault { problem: problem.clone(), began_at, logged_at: now });
        let state = if problem.is_ready { "degraded" } else { "not ready" };
        Some(Line::Fault(format!("{state}: {}", problem.text)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_is_logged_when_it_begins_then_rarely_and_when_it_is_over() {
        let start = Instant::now();
        let lost = NodeProblem::not_ready(NodeProblem::NO_CONTROLLER, "lost");
        let mut log = HealthLog::default();
        let mut lines = Vec::new();
        for second in 0..500 {
            let fault = (10..410).contains(&second).then_some(&lost);
            let line = log.due_line(fault, start + Duration::from_secs(second));
            lines.extend(line.map(|line| (second, line)));
        }
        let fault = || Line::Fault("not ready: lost".into());
        let recovery = "this node is now in touch with an active controller, after 400 s";
        assert_eq!(lines, [(10, fault()), (310, fault()), (410, Line::Recovery(recovery.into()))]);
    }
}
