//! The requests that we serve: one short file for each, with its versions, its shape and its handler.
//!
//! [`table`] lists them. ApiVersions, dispatch and the documentation all come from that list.

mod access;
mod admin;
mod answer;
mod api_versions;
mod automatic;
mod call;
mod cluster;
mod endpoints;
mod forward;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod group;
mod lanes;
mod log;
mod metadata;
mod monitoring;
mod peer;
mod prelude;
mod security;
mod services;
mod table;
#[cfg(test)]
mod tests;
mod throttling;
mod transaction;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;

use self::call::Call;
use self::security::login::{self, Admission};
pub use self::services::{Machine, Services};
use self::table::{APIS, Api, Place};
use crate::metadata::QuotaKind;
use crate::network::{Client, RPC_KEY, Reply, Service};
use crate::platform::{is_long_work, off_workers, run_on, sys};
use crate::protocol::{ErrorCode, RequestHeader, shape};

/// A request that takes less memory than this is not charged to the budget.
const FREE_DECODED_BYTES: usize = 32 << 10;
const PIPELINED_DECODED_BYTES: usize = 256 << 10;
/// A request that takes more memory than this takes too long for an async worker.
const QUICK_DECODED_BYTES: usize = 512 << 10;
/// After a request that took more memory than this, the allocator is asked to give back what is free.
const HUGE_DECODED_BYTES: usize = 16 << 20;
/// The same for a response, which takes several times its size while it is built.
const HUGE_RESPONSE_BYTES: usize = 4 << 20;
/// [`QUICK_DECODED_BYTES`] for Produce and Fetch, which ordinary clients send often, and with thousands of partitions.
const QUICK_DATA_DECODED_BYTES: usize = 4 << 20;

impl Services {
    fn is_controller_listener(&self, client: &Client) -> bool {
        self.config.cluster.listener.as_ref().is_some_and(|listener| listener.name == client.listener)
    }

    async fn dispatch(self: &Arc<Self>, client: &Arc<Client>, frame: Bytes) -> Result<Reply, String> {
        // Only a forwarded request needs its frame again, and a Produce must let go of it.
        let (started, whole) = (Instant::now(), (!Self::overlaps(&frame)).then(|| frame.clone()));
        let (index, call, body) = self.parse(client, frame)?;
        let (api, version) = (&APIS[index], call.version());
        if !api.versions.contains(&version) {
            return match api.key == ApiKey::ApiVersions as i16 {
                true => Ok(api_versions::refuse_version(&call)),
                false => Err(format!("{} v{version} is not supported", api.name)),
            };
        }
        self.referrals.note_request(client, api.key);
        let allowance = (!api.is_for_login()).then(|| call.allowance(QuotaKind::Request)).flatten();
        let metering = allowance.map(|allowance| (call.clone(), allowance));
        let mut running = self.check_and_run(api, call, body)?;
        if let Some((call, allowance)) = metering {
            running = call.metered(allowance, running);
        }
        let reply = match whole.filter(|_| api.place == Place::ActiveController) {
            Some(frame) => self.at_controller(client, frame, running).await,
            None => running.await,
        };

        let help =
            "Time from reading a request to having its answer, including any wait for records or members.";
        let duration = self.durations[index]
            .get_or_init(|| self.meter.seconds("ottla_request_duration_seconds", help, &[("api", api.name)]));
        let Reply::Later(later) = reply else {
            duration.record(started.elapsed());
            return Ok(reply);
        };
        let duration = duration.clone();
        Ok(Reply::Later(Box::pin(async move {
            let reply = later.await;
            duration.record(started.elapsed());
            reply
        })))
    }

    /// The API's place in the table, the call, and what follows the header.
    fn parse(
        self: &Arc<Self>,
        client: &Arc<Client>,
        mut frame: Bytes,
    ) -> Result<(usize, Call, Bytes), String> {
        let header = RequestHeader::take(&mut frame)
            .map_err(|why| format!("a request's header is malformed: {why}"))?;
        let index = APIS.binary_search_by_key(&header.api_key, |api| api.key).ok();
        let index =
            index.filter(|index| APIS[*index].place != Place::Broker || !self.is_controller_listener(client));
        let index = index.ok_or_else(|| format!("API {} is not supported", header.api_key))?;
        let origin = self.config.broker.node_id;
        Ok((index, Call { services: self.clone(), client: client.clone(), header, origin }, frame))
    }

    /// The handler does nothing until it is awaited.
    fn check_and_run(
        &self,
        api: &'static Api,
        call: Call,
        mut body: Bytes,
    ) -> Result<table::Running, String> {
        let (version, budget) = (call.header.version, self.config.broker.request_max_decoded_bytes);
        let malformed =
            move |why: &dyn std::fmt::Display| format!("{} v{version} is malformed: {why}", api.name);
        let flexible = (api.is_flexible)(version);
        if flexible {
            RequestHeader::take_tags(&mut body).map_err(|why| malformed(&why))?;
        }
        // Whoever has not logged in has no need of arrays.
        let budget = if call.client.subject.get().is_some() { budget } else { FREE_DECODED_BYTES };
        // Each part of a request to the controller also becomes a record, or gets an error message.
        let weight = if api.place == Place::ActiveController { 2 } else { 1 };
        let checked = shape::check(api.shape, &body, version, flexible, budget / weight).map_err(|why| {
            if why.is_over_budget() {
                self.meter.refuse(
                    "request.max.decoded.bytes",
                    format_args!("{} from {}", api.name, call.client.peer),
                );
            }
            malformed(&why)
        })?;
        // A frame that waits here is a copy, unless it is so large that it is charged already.
        let bytes = weight * checked.decoded_bytes
            + if api.key == ApiKey::Produce as i16 { 0 } else { body.len().min(128 << 10) };
        let is_charged = bytes > FREE_DECODED_BYTES && !call.client.is_node.load(Ordering::Relaxed);
        let client = is_charged.then(|| call.client.clone());
        let is_data = [ApiKey::Produce, ApiKey::Fetch].iter().any(|key| *key as i16 == api.key);
        let is_large = bytes > if is_data { QUICK_DATA_DECODED_BYTES } else { QUICK_DECODED_BYTES };
        // A request that a large one makes is in the lane already, and would wait there for itself.
        let lanes = ((is_large && !is_long_work()) || api.is_listing()).then(|| call.clone());
        let run = move || {
            let mut body = body;
            (api.run)(call, &mut body)
                .ok_or_else(|| malformed(&"a required field is null, or a string is not UTF-8"))
        };
        if client.is_none() && lanes.is_none() {
            return run();
        }
        let handler = async move {
            match run()?.await {
                // Many such answers must not wait for their commits uncharged.
                Reply::Later(later) if bytes > PIPELINED_DECODED_BYTES && is_charged => Ok(later.await),
                reply => Ok(reply),
            }
        };
        let in_lane = async move {
            let reply = match lanes {
                Some(call) if api.is_listing() => call.run_listing(handler).await,
                Some(call) => call.lanes.run_large(handler).await,
                None => handler.await,
            };
            let is_huge = bytes > HUGE_DECODED_BYTES
                || matches!(&reply, Ok(Reply::Ready(response)) if response.bytes.len() > HUGE_RESPONSE_BYTES);
            if is_huge && !is_data {
                off_workers(sys::return_free_memory);
            }
            reply
        };
        Ok(Box::pin(async move {
            let reply = match client {
                Some(client) => client.holding(bytes, in_lane).await,
                None => in_lane.await,
            };
            reply.unwrap_or_else(Reply::Close)
        }))
    }

    fn refuse_out_of_turn(self: &Arc<Self>, client: &Arc<Client>, frame: Bytes) -> Reply {
        let refusal = self.parse(client, frame).ok().and_then(|(index, call, _)| {
            let api = Some(&APIS[index]).filter(|api| api.versions.contains(&call.version()))?;
            (api.refuse)(&call, ErrorCode::IllegalSaslState)
        });
        refusal
            .map_or(Reply::Silent, Reply::Ready)
            .and_close("it sent a request in the middle of its login".into())
    }
}

impl Service for Services {
    fn overlaps(frame: &[u8]) -> bool {
        frame.starts_with(&(ApiKey::Produce as i16).to_be_bytes())
    }

    async fn handle(self: &Arc<Self>, client: &Arc<Client>, frame: Bytes) -> Reply {
        if let Some(sasl) = &client.sasl {
            match login::admission(sasl, &frame) {
                Admission::Request => {}
                Admission::BareMessage => {
                    return Box::pin(self.continue_bare_login(client, sasl, &frame)).await;
                }
                Admission::OutOfTurn => return self.refuse_out_of_turn(client, frame),
                Admission::Refused(why) => return Reply::Close(why.into()),
            }
        }
        let reply = if frame.starts_with(&RPC_KEY.to_be_bytes()) {
            Box::pin(self.serve_peer(client, frame)).await
        } else if self.is_controller_listener(client) && client.subject.get().is_some() {
            // The quorum's thread does no work for clients. But a voter's login must not wait for a busy broker.
            let (services, client) = (self.clone(), client.clone());
            Box::pin(run_on(&self.runtime, async move { services.dispatch(&client, frame).await })).await
        } else {
            self.dispatch(client, frame).await
        };
        reply.unwrap_or_else(Reply::Close)
    }
}
