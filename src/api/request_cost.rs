//! Bounds what one request can cost before it is decoded.
//!
//! The shape check proves the request well formed, and says how much memory it will take once decoded. That
//! figure decides whether the request is charged to the memory budget, and whether its handler runs off the
//! async workers.

use std::sync::atomic::Ordering;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;

use super::api_info::HandledBy;
use super::call::Call;
use super::request_body::UNDECODABLE;
use super::table::{Api, Handler};
use crate::network::ResponseAction;
use crate::platform::{off_workers, sys};
use crate::protocol::{RequestHeader, shape};

/// A request that takes less memory than this is not charged to the budget.
const UNCHARGED_DECODED_BYTES: usize = 32 << 10;
/// A Produce that takes more memory than this keeps its charge until it has committed, and so is not
/// pipelined.
const PIPELINED_DECODED_BYTES: usize = 256 << 10;
/// A request that takes more memory than this takes too long for an async worker.
const MAX_INLINE_DECODED_BYTES: usize = 512 << 10;
/// Replaces [`MAX_INLINE_DECODED_BYTES`] for Produce and Fetch. It is higher, because ordinary clients name
/// thousands of partitions in those.
const MAX_INLINE_DATA_DECODED_BYTES: usize = 4 << 20;
/// After a request that took more memory than this, the allocator is asked to return its free memory to the
/// system.
const HUGE_DECODED_BYTES: usize = 16 << 20;
/// The allocator is also asked to return its free memory after a response that is larger than this. Building
/// a response takes several times its encoded size.
const HUGE_RESPONSE_BYTES: usize = 4 << 20;
/// The network layer has already charged the budget for a frame that is larger than this.
const UNCHARGED_FRAME_BYTES: usize = 128 << 10;

/// Checks a request's shape, and returns its handler, which does nothing until it is awaited. An error is the
/// reason for closing the connection.
pub(super) fn prepare_handler(api: &'static Api, call: Call, mut body: Bytes) -> Result<Handler, String> {
    let Call { api: info, version, .. } = call;
    let malformed =
        move |why: &dyn std::fmt::Display| format!("{} v{version} is malformed: {why}", info.name);
    let is_flexible = (api.is_flexible)(version);
    if is_flexible {
        RequestHeader::take_tags(&mut body).map_err(|why| malformed(&why))?;
    }
    let context = &call.context;
    // Before authentication, a client can send only ApiVersions and the SASL requests, which are small.
    let budget = match context.client.principal.get() {
        Some(_) => context.config().broker.request_max_decoded_bytes,
        None => UNCHARGED_DECODED_BYTES,
    };
    // A request for the controller costs twice its size: each part also becomes a metadata record, or gets an
    // error message.
    let weight = if info.handled_by == HandledBy::ActiveController { 2 } else { 1 };
    let checked = shape::check(api.codec(version).shape, &body, version, is_flexible, budget / weight)
        .map_err(|why| {
            if why.is_over_budget() {
                let what = format_args!("{} from {}", info.name, context.client.peer);
                context.meter().record_refusal("request.max.decoded.bytes", what);
            }
            malformed(&why)
        })?;
    // The frame of a Produce stays in the connection's buffer. Any other frame is a copy, which lives as long
    // as the request.
    let frame_bytes = if info.is(ApiKey::Produce) { 0 } else { body.len().min(UNCHARGED_FRAME_BYTES) };
    let bytes = weight * checked.decoded_bytes + frame_bytes;
    let is_charged = bytes > UNCHARGED_DECODED_BYTES && !context.client.is_node.load(Ordering::Relaxed);
    let is_large =
        bytes > if info.carries_records() { MAX_INLINE_DATA_DECODED_BYTES } else { MAX_INLINE_DECODED_BYTES };
    let costly = (is_charged || is_large || info.is_listing()).then(|| context.clone());

    let decode = move || {
        let mut body = body;
        (api.codec(version).decode)(call, &mut body).ok_or_else(|| malformed(&UNDECODABLE))
    };
    let Some(context) = costly else { return decode() };
    let handler = async move {
        match decode()?.await {
            // A pipelined response waits for its commit with no charge, so many large ones could exhaust the
            // memory.
            ResponseAction::Deferred(deferred) if bytes > PIPELINED_DECODED_BYTES && is_charged => {
                Ok(deferred.await)
            }
            reply => Ok(reply),
        }
    };
    Ok(Box::pin(async move {
        let in_lane = async {
            let reply = if info.is_listing() {
                context.run_listing(handler).await
            } else if is_large {
                context.run_large(handler).await
            } else {
                handler.await
            };
            let is_huge = bytes > HUGE_DECODED_BYTES
                || matches!(&reply, Ok(ResponseAction::Ready(response)) if response.bytes.len() > HUGE_RESPONSE_BYTES);
            if is_huge && !info.carries_records() {
                off_workers(sys::return_free_memory);
            }
            reply
        };
        let reply =
            if is_charged { context.client.run_with_memory(bytes, in_lane).await } else { in_lane.await };
        reply.unwrap_or_else(ResponseAction::Close)
    }))
}
