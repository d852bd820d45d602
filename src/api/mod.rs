//! The requests that we serve: one short file for each, with its versions, its shape and its handler.
//!
//! [`table`] lists them. ApiVersions, dispatch and the documentation all come from that list.

mod admin;
mod api_versions;
mod call;
mod group;
mod log;
mod metadata;
mod prelude;
mod table;
#[cfg(test)]
mod tests;
mod transaction;

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use metrics::Histogram;

use self::call::Call;
use self::log::Sessions;
use self::table::{APIS, Api};
use crate::config::Config;
use crate::controller::Controller;
use crate::coordinator::Coordinator;
use crate::group::GroupShard;
use crate::network::{Client, Reply, Service};
use crate::platform::{Ids, Meter};
use crate::protocol::{RequestHeader, shape};
use crate::replication::Replicas;
use crate::transaction::Transactions;

/// Everything that a request can reach.
pub struct Services {
    config: Arc<Config>,
    replicas: Arc<Replicas>,
    pub controller: Controller,
    groups: Coordinator<GroupShard>,
    transactions: Transactions,
    sessions: Sessions,
    meter: Arc<Meter>,
    /// In the order of the table. An API that is never used has no series.
    durations: Vec<OnceLock<Histogram>>,
}

impl Services {
    /// Starts both coordinators.
    pub fn start(
        config: Arc<Config>,
        replicas: Arc<Replicas>,
        controller: Controller,
        meter: Arc<Meter>,
    ) -> Arc<Self> {
        let group_config = config.clone();
        let groups = Coordinator::start(replicas.clone(), move |_| {
            GroupShard::new(group_config.clone(), Ids::from_os())
        });
        let (transactions, decided) = Transactions::start(replicas.clone(), config.clone());
        let (sessions, durations) =
            (Sessions::new(&config.broker), APIS.iter().map(|_| OnceLock::new()).collect());
        let services =
            Arc::new(Self { config, replicas, controller, groups, transactions, sessions, meter, durations });
        tokio::spawn(transaction::finish_decided(services.clone(), decided));
        services
    }

    async fn dispatch(self: &Arc<Self>, client: &Arc<Client>, mut frame: Bytes) -> Result<Reply, String> {
        let started = Instant::now();
        let header = RequestHeader::take(&mut frame)
            .map_err(|why| format!("a request's header is malformed: {why}"))?;
        let (key, version) = (header.api_key, header.version);
        let index = APIS
            .binary_search_by_key(&key, |api| api.key)
            .map_err(|_| format!("API {key} is not supported"))?;
        let (api, call) = (&APIS[index], Call { services: self.clone(), client: client.clone(), header });
        if !api.versions.contains(&version) {
            return match key == ApiKey::ApiVersions as i16 {
                true => Ok(api_versions::refuse_version(&call)),
                false => Err(format!("{} v{version} is not supported", api.name)),
            };
        }
        let reply = self
            .check_and_run(api, call, frame)
            .map_err(|why| format!("{} v{version} is malformed: {why}", api.name))?
            .await;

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

    fn check_and_run(&self, api: &Api, call: Call, mut body: Bytes) -> Result<table::Running, String> {
        let (version, budget) = (call.header.version, self.config.broker.request_max_decoded_bytes);
        let flexible = (api.is_flexible)(version);
        if flexible {
            RequestHeader::take_tags(&mut body).map_err(|why| why.to_string())?;
        }
        shape::check(api.shape, &body, version, flexible, budget).map_err(|why| why.to_string())?;
        (api.run)(call, &mut body).ok_or_else(|| "a required field is null, or a string is not UTF-8".into())
    }
}

impl Service for Services {
    fn overlaps(frame: &[u8]) -> bool {
        frame.starts_with(&(ApiKey::Produce as i16).to_be_bytes())
    }

    async fn handle(self: &Arc<Self>, client: &Arc<Client>, frame: Bytes) -> Reply {
        self.dispatch(client, frame).await.unwrap_or_else(Reply::Close)
    }
}
