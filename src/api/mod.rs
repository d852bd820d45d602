//! The requests that we serve: one short file for each, with its versions, its shape and its handler.
//!
//! [`table`] lists them. ApiVersions, dispatch and the documentation all come from that list.

mod admin;
mod api_versions;
mod automatic;
mod call;
mod cluster;
mod endpoints;
mod forward;
mod group;
mod log;
mod metadata;
mod monitoring;
mod peer;
mod prelude;
mod services;
mod table;
#[cfg(test)]
mod tests;
mod transaction;

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;

use self::call::Call;
pub use self::services::{Machine, Services};
use self::table::{APIS, Api, Place};
use crate::network::{Client, RPC_KEY, Reply, Service};
use crate::platform::run_on;
use crate::protocol::{RequestHeader, shape};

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
        let running = self.check_and_run(api, call, body)?;
        let reply = match whole.filter(|_| api.place == Place::ActiveController) {
            Some(frame) => self.at_controller(frame, running).await,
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
    fn check_and_run(&self, api: &Api, call: Call, mut body: Bytes) -> Result<table::Running, String> {
        let (version, budget) = (call.header.version, self.config.broker.request_max_decoded_bytes);
        let malformed = |why: &dyn std::fmt::Display| format!("{} v{version} is malformed: {why}", api.name);
        let flexible = (api.is_flexible)(version);
        if flexible {
            RequestHeader::take_tags(&mut body).map_err(|why| malformed(&why))?;
        }
        shape::check(api.shape, &body, version, flexible, budget).map_err(|why| malformed(&why))?;
        (api.run)(call, &mut body)
            .ok_or_else(|| malformed(&"a required field is null, or a string is not UTF-8"))
    }
}

impl Service for Services {
    fn overlaps(frame: &[u8]) -> bool {
        frame.starts_with(&(ApiKey::Produce as i16).to_be_bytes())
    }

    async fn handle(self: &Arc<Self>, client: &Arc<Client>, frame: Bytes) -> Reply {
        let reply = if frame.starts_with(&RPC_KEY.to_be_bytes()) {
            Box::pin(self.serve_peer(client, frame)).await
        } else if self.is_controller_listener(client) {
            // The quorum's thread does no work for clients.
            let (services, client) = (self.clone(), client.clone());
            Box::pin(run_on(&self.runtime, async move { services.dispatch(&client, frame).await })).await
        } else {
            self.dispatch(client, frame).await
        };
        reply.unwrap_or_else(Reply::Close)
    }
}
