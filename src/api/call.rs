//! Defines [`Call`], which a handler is given beside its request. It holds the request's version and its
//! access to the broker's operations, and encodes the response.

use std::collections::BTreeMap;

use kafka_protocol::protocol::{Encodable, HeaderVersion, Message};

use super::api_info::ApiInfo;
use super::response::{ApiResponse, ErrorCodes, kafka_name};
use crate::broker::RequestContext;
use crate::metadata::ResourceType;
use crate::network::ResponseAction;
use crate::protocol::{ErrorCode, Response};

/// One Kafka request that is being handled.
#[derive(Clone)]
pub(super) struct Call {
    /// The principal's operations on the broker.
    pub context: RequestContext,
    pub api: &'static ApiInfo,
    pub version: i16,
    pub correlation_id: i32,
    /// Every API in the table, for ApiVersions.
    pub all_apis: &'static [ApiInfo],
}

impl Call {
    /// Sets the response's throttle time, counts its error codes, and encodes it in the request's version.
    pub fn reply(&self, mut response: impl ApiResponse) -> ResponseAction {
        response.set_throttle_time(self.context.throttle_time_ms());
        self.count_errors(&response);
        self.encode(&response, self.version)
    }

    /// Replies with an empty response that has only its top-level error code.
    pub fn reply_error<R: ApiResponse>(&self, code: ErrorCode) -> ResponseAction {
        self.reply(R::with_only_error(code))
    }

    /// Encodes a response as it is, in `version`. If that fails, the connection is closed.
    pub fn encode(
        &self,
        response: &(impl Encodable + HeaderVersion + Message),
        version: i16,
    ) -> ResponseAction {
        match Response::encode(self.correlation_id, response, version) {
            Ok(response) => ResponseAction::Ready(response),
            Err(why) => ResponseAction::Close(format!("its response cannot be encoded: {why}")),
        }
    }

    /// Adds each error code in a response to `ottla_request_errors_total`.
    pub fn count_errors(&self, response: &(impl ErrorCodes + ?Sized)) {
        let mut counts = BTreeMap::<i16, u64>::new();
        response.each_code(&mut |code| {
            if code != 0 {
                *counts.entry(code).or_default() += 1;
            }
        });
        for (code, count) in counts {
            let error = ErrorCode::try_from_code(code).map(kafka_name).unwrap_or_default();
            let help = "Error codes in responses, counting each topic's and partition's.";
            let labels = [("api", self.api.name), ("error", &error)];
            self.context.meter().counter("ottla_request_errors_total", help, &labels).increment(count);
        }
    }

    /// The value of an `authorized_operations` field. It is the lowest 32-bit integer if the client has not
    /// asked for it.
    pub fn authorized_operations(&self, is_requested: bool, kind: ResourceType, name: &str) -> i32 {
        if is_requested { self.context.authorized_operations(kind, name) } else { i32::MIN }
    }
}
