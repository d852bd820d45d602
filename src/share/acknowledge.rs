//! Applies a member's acknowledgements to a window: all of a request's for the partition, or none.

use std::ops::Range;
use std::time::Instant;

use super::window::{Delivery, RecordState};
use super::{DeadLetterCause, DeliveryRules, Holder, Window};
use crate::protocol::{ApiError, ErrorCode};

/// What a member says about a record that it holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AcknowledgeType {
    /// The offset has no record for the application, as with a transaction marker.
    Gap,
    Accept,
    /// The record is to be delivered again.
    Release,
    /// The record cannot be processed, and is not to be delivered again.
    Reject,
    /// The member needs more time (KIP-1222).
    Renew,
}

impl AcknowledgeType {
    /// In the order of their numbers on the wire.
    pub const ALL: [Self; 5] = [Self::Gap, Self::Accept, Self::Release, Self::Reject, Self::Renew];
}

/// One type of acknowledgement for a range of offsets.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Acknowledgement {
    pub offsets: Range<i64>,
    pub kind: AcknowledgeType,
}

impl Window {
    /// Applies acknowledgements, which must be in the order of their offsets. One for an offset below the window
    /// succeeds and does nothing, as in Kafka.
    pub fn acknowledge(
        &mut self,
        holder: Holder,
        acknowledgements: &[Acknowledgement],
        now: Instant,
        rules: &DeliveryRules,
    ) -> Result<(), ApiError> {
        self.expire_locks(now, rules);
        let mut checked_up_to = self.start;
        for acknowledgement in acknowledgements.iter().filter(|it| it.offsets.end > self.start) {
            self.check(holder, acknowledgement, checked_up_to, rules)?;
            checked_up_to = acknowledgement.offsets.end;
        }
        for Acknowledgement { offsets, kind } in acknowledgements {
            if *kind == AcknowledgeType::Release {
                self.count_dropped(offsets.clone(), |_| true, rules);
            }
            self.update(offsets.clone(), |delivery| match kind {
                AcknowledgeType::Gap | AcknowledgeType::Accept => Delivery::FINISHED,
                AcknowledgeType::Release => delivery.released(rules),
                AcknowledgeType::Reject => delivery.given_up(DeadLetterCause::Rejected, rules),
                AcknowledgeType::Renew => Delivery {
                    state: RecordState::Acquired { holder, until: now + rules.lock_duration },
                    ..delivery
                },
            });
        }
        // A renewal changes nothing that is stored. It counts too, because only a write shows that this broker
        // still leads the partition, and so that the lock means something.
        self.changes += 1;
        Ok(())
    }

    fn check(
        &self,
        holder: Holder,
        Acknowledgement { offsets, kind }: &Acknowledgement,
        checked_up_to: i64,
        rules: &DeliveryRules,
    ) -> Result<(), ApiError> {
        let invalid_state = |why| Err(ApiError::new(ErrorCode::InvalidRecordState, why));
        if *kind == AcknowledgeType::Renew && !rules.allows_renewal {
            invalid_state("The group's share.renew.acknowledge.enable is false.")
        } else if offsets.end > self.end {
            Err(ApiError::new(
                ErrorCode::InvalidRequest,
                "An acknowledged offset has not been delivered yet.",
            ))
        } else if offsets.start.max(self.start) < checked_up_to {
            invalid_state("The request acknowledges an offset twice.")
        } else if self.runs_in(offsets.clone()).any(|(_, delivery)| !delivery.is_held_by(holder)) {
            invalid_state(
                "The member does not hold the record. Its lock may have expired, or the leader changed.",
            )
        } else {
            Ok(())
        }
    }
}
