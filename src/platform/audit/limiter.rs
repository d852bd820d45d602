//! Limits the audit lines that clients can cause at will, in bounded memory and without losing count.
//!
//! The first event of a subject gets its line at once. Repetitions are counted, and each count is written as
//! one further line: the first after five seconds, and then less often, down to once a minute. When an
//! address or the whole limiter has too many subjects, further events are counted under a wider subject,
//! which leaves out the object, then the principal, and then the address.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use tokio::time::Instant;

use super::event::{AuditOutcome, Line, Particulars, Subject};

const FIRST_INTERVAL: Duration = Duration::from_secs(5);
/// The longest time between two counts. A subject that has had no event for this long is forgotten.
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);

/// How much a subject leaves out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Width {
    Exact,
    AnyObject,
    AnyPrincipal,
    AnyAddress,
}

impl Width {
    const NARROWEST_FIRST: [Self; 4] = [Self::Exact, Self::AnyObject, Self::AnyPrincipal, Self::AnyAddress];

    /// Makes a subject of the previous width one of this width.
    fn widen(self, subject: &mut Subject) {
        match self {
            Self::Exact => {}
            Self::AnyObject => subject.object = Subject::ANY.to_owned(),
            Self::AnyPrincipal => subject.principal = Subject::ANY.to_owned(),
            Self::AnyAddress => subject.address = None,
        }
    }

    /// Whether a subject of this width may be added, given how many its address and the limiter have. The
    /// widest subjects are bounded by the number of actions, which no client can add to.
    fn has_room(self, of_address: usize, in_all: usize) -> bool {
        match self {
            Self::Exact => of_address < 100 && in_all < 1000,
            Self::AnyObject => of_address < 120 && in_all < 1200,
            Self::AnyPrincipal => in_all < 1500,
            Self::AnyAddress => true,
        }
    }
}

/// The events of one subject.
#[derive(Debug)]
struct Burst {
    outcome: AuditOutcome,
    /// How many events have come since the subject's last line.
    count: u64,
    /// Those of the latest event. They are empty for a wide subject, whose events have nothing in common.
    latest: Particulars,
    last_event_at: Instant,
    last_line_at: Instant,
    interval: Duration,
}

impl Burst {
    /// The line for the events that have been counted, if there are any.
    fn take_line(&mut self, subject: &Subject, now: Instant) -> Option<Line> {
        if self.count == 0 {
            return None;
        }
        self.last_line_at = now;
        self.interval = LONGEST_INTERVAL.min(self.interval * 2);
        Some(Line {
            outcome: self.outcome,
            subject: subject.clone(),
            particulars: std::mem::take(&mut self.latest),
            count: std::mem::take(&mut self.count),
        })
    }
}

/// Limits the lines of one outcome. The counts on all the lines that it returns add up to the number of
/// events.
#[derive(Debug, Default)]
pub(super) struct Limiter {
    bursts: BTreeMap<Subject, Burst>,
    /// How many of the subjects each address has.
    subjects_by_address: BTreeMap<Option<IpAddr>, usize>,
}

impl Limiter {
    /// Returns the line of one event if it is to be written now, and counts it otherwise.
    pub fn admit(&mut self, line: Line, now: Instant) -> Option<Line> {
        let mut subject = line.subject.clone();
        for width in Width::NARROWEST_FIRST {
            width.widen(&mut subject);
            if let Some(burst) = self.bursts.get_mut(&subject) {
                burst.count += 1;
                burst.last_event_at = now;
                if width == Width::Exact {
                    burst.latest = line.particulars;
                }
                return None;
            }
            let of_address = self.subjects_by_address.get(&subject.address).copied().unwrap_or(0);
            if width.has_room(of_address, self.bursts.len()) {
                break;
            }
        }
        *self.subjects_by_address.entry(subject.address).or_default() += 1;
        let burst = Burst {
            outcome: line.outcome,
            count: 0,
            latest: Particulars::default(),
            last_event_at: now,
            last_line_at: now,
            interval: FIRST_INTERVAL,
        };
        self.bursts.insert(subject, burst);
        Some(line)
    }

    /// Returns the counts that are due, and forgets the subjects that have gone quiet.
    pub fn take_due(&mut self, now: Instant) -> Vec<Line> {
        let due = self.bursts.iter_mut().filter(|(_, burst)| now >= burst.last_line_at + burst.interval);
        let lines = due.filter_map(|(subject, burst)| burst.take_line(subject, now)).collect();
        self.bursts.retain(|_, burst| burst.count > 0 || now < burst.last_event_at + LONGEST_INTERVAL);
        self.subjects_by_address.clear();
        for subject in self.bursts.keys() {
            *self.subjects_by_address.entry(subject.address).or_default() += 1;
        }
        lines
    }

    /// Returns every count, due or not.
    pub fn take_all(&mut self, now: Instant) -> Vec<Line> {
        self.bursts.iter_mut().filter_map(|(subject, burst)| burst.take_line(subject, now)).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.bursts.is_empty()
    }
}
