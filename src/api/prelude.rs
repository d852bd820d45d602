//! What nearly every handler uses.

pub(super) use super::answer::Answer;
pub(super) use super::call::*;
pub(super) use super::lanes::ask_each;
pub(super) use crate::network::Reply;
pub(super) use crate::protocol::shape::{Shape, shape};
pub(super) use crate::protocol::{ErrorCode, Refusal, Verdict, text};
pub(super) use crate::security::Right;

pub(super) type Versions = std::ops::RangeInclusive<i16>;
