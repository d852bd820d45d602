//! The imports that nearly every handler needs.

pub(super) use super::api_info::Versions;
pub(super) use super::call::Call;
pub(super) use super::convert::*;
pub(super) use super::response::ApiResponse;
pub(super) use crate::network::ResponseAction;
pub(super) use crate::protocol::shape::{Shape, shape};
pub(super) use crate::protocol::{ApiError, ApiResult, ErrorCode, duplicates, keep_first, text};
