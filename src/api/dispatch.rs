//! Takes a frame from a connection to its handler: checks the connection's SASL state, finds the API in the
//! table, applies the request quota, forwards what is for the controller, and records how long the request
//! took.

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use metrics::Histogram;

use super::api_info::HandledBy;
use super::api_versions;
use super::call::Call;
use super::request_cost::prepare_handler;
use super::security::sasl_gate::{self, SaslGate};
use super::table::{API_INFOS, APIS, Api, Handler};
use crate::broker::{BrokerServer, ControllerResponse, RequestContext, serve_node_request};
use crate::metadata::QuotaKind;
use crate::network::{ClientConnection, RPC_KEY, RequestHandler, ResponseAction};
use crate::platform::run_on;
use crate::protocol::{ErrorCode, RequestHeader, Response};
use crate::types::ClusterLevel;

/// Serves Kafka's protocol on a node's listeners.
pub struct KafkaApis {
    server: Arc<BrokerServer>,
    /// The request duration of each API, in the order of the table. An API that has never been used has no
    /// series.
    durations: Vec<OnceLock<Histogram>>,
}

/// A request whose header has been read.
struct ParsedRequest {
    /// The API's position in the table.
    position: usize,
    api: &'static Api,
    call: Call,
    /// What follows the header's client id.
    body: Bytes,
}

impl KafkaApis {
    pub fn new(server: Arc<BrokerServer>) -> Arc<Self> {
        Arc::new(Self { server, durations: APIS.iter().map(|_| OnceLock::new()).collect() })
    }

    fn context(&self, client: &Arc<ClientConnection>) -> RequestContext {
        RequestContext::new(self.server.clone(), client.clone())
    }

    /// Handles one Kafka request. An error is the reason for closing the connection.
    async fn dispatch(&self, client: &Arc<ClientConnection>, frame: Bytes) -> Result<ResponseAction, String> {
        let started = Instant::now();
        // Keep the whole frame in case the request must be forwarded. A Produce never is, and its frame is
        // part of the connection's buffer, which must not be held.
        let whole_frame = (!Self::may_pipeline(&frame)).then(|| frame.clone());
        let ParsedRequest { position, api, call, body } = parse(self.context(client), frame)?;
        let info = call.api;
        if !info.versions.contains(&call.version) {
            return match info.is(ApiKey::ApiVersions) {
                true => Ok(api_versions::respond_to_unsupported_version(&call)),
                false => Err(format!("{} v{} is not supported", info.name, call.version)),
            };
        }
        if !info.is_for_bootstrap() {
            call.context.note_past_bootstrap();
        }
        let duration = self.durations[position].get_or_init(|| {
            let help = "Time from reading a request to having its answer, \
                        including any wait for records or members.";
            call.context.meter().duration_histogram(
                "ottla_request_duration_seconds",
                help,
                &[("api", info.name)],
            )
        });
        let quota = (!info.is_for_authentication()).then(|| call.context.quota(QuotaKind::Request)).flatten();
        let quota = quota.map(|quota| (call.context.clone(), quota));
        let forwarding =
            whole_frame.filter(|_| info.handled_by == HandledBy::ActiveController && !info.forwards_itself());
        let is_too_new = || {
            info.is_for_tokens() && call.context.describe_cluster().level() < ClusterLevel::CLIENT_METADATA
        };
        let forwarding = forwarding.filter(|_| !is_too_new()).map(|frame| (call.context.clone(), frame));

        let mut handler = prepare_handler(api, call, body)?;
        if let Some((context, quota)) = quota {
            handler = Box::pin(context.with_request_quota(quota, handler));
        }
        let reply = match forwarding {
            None => handler.await,
            Some((context, frame)) => match context.run_at_controller(frame, handler).await {
                ControllerResponse::Local(reply) => reply,
                ControllerResponse::Forwarded(frame) => {
                    ResponseAction::Ready(Response { bytes: frame.into(), slices: Vec::new() })
                }
                ControllerResponse::Rejected => {
                    ResponseAction::Close("the controller found its request malformed".into())
                }
            },
        };

        let ResponseAction::Deferred(deferred) = reply else {
            duration.record(started.elapsed());
            return Ok(reply);
        };
        let duration = duration.clone();
        Ok(ResponseAction::Deferred(Box::pin(async move {
            let reply = deferred.await;
            duration.record(started.elapsed());
            reply
        })))
    }

    /// Closes a connection that has sent a request in the middle of a SASL exchange. If the request's
    /// response has a top-level error code, the client is first sent ILLEGAL_SASL_STATE.
    fn refuse_during_sasl(&self, client: &Arc<ClientConnection>, frame: Bytes) -> ResponseAction {
        let parsed = parse(self.context(client), frame).ok();
        let supported = parsed.filter(|ParsedRequest { call, .. }| call.api.versions.contains(&call.version));
        let response = supported.and_then(|ParsedRequest { api, call, .. }| {
            (api.error_response)(&call, ErrorCode::IllegalSaslState)
        });
        response
            .map_or(ResponseAction::NoResponse, ResponseAction::Ready)
            .and_close("it sent a request in the middle of its SASL exchange".into())
    }
}

impl RequestHandler for KafkaApis {
    fn may_pipeline(frame: &[u8]) -> bool {
        frame.starts_with(&(ApiKey::Produce as i16).to_be_bytes())
    }

    fn admit_connection(&self, address: IpAddr) -> Result<Duration, Duration> {
        self.server.admit_connection(address)
    }

    async fn handle(self: &Arc<Self>, client: &Arc<ClientConnection>, frame: Bytes) -> ResponseAction {
        if let Some(sasl) = &client.sasl {
            match sasl_gate::check(sasl, &frame) {
                SaslGate::Request => {}
                SaslGate::BareMessage => {
                    return Box::pin(sasl_gate::handle_bare_message(self.context(client), sasl, &frame))
                        .await;
                }
                SaslGate::RequestDuringExchange => return self.refuse_during_sasl(client, frame),
                SaslGate::Close(why) => return ResponseAction::Close(why.into()),
            }
        }
        let is_on_controller_listener = self.server.config().cluster.is_controller_listener(&client.listener);
        let reply = if frame.starts_with(&RPC_KEY.to_be_bytes()) {
            Box::pin(serve_node_request(&self.server, client, frame, prepare_forwarded)).await
        } else if is_on_controller_listener && client.principal.get().is_some() {
            // The controller listener runs on the quorum's thread, which must do no work for clients. Only
            // authentication stays there, so that a voter's connection never waits for a busy broker.
            let apis = self.clone();
            let client = client.clone();
            Box::pin(run_on(self.server.client_runtime(), async move { apis.dispatch(&client, frame).await }))
                .await
        } else {
            self.dispatch(client, frame).await
        };
        reply.unwrap_or_else(ResponseAction::Close)
    }
}

/// Reads a request's header, and finds its API among those that the connection's listener offers.
fn parse(mut context: RequestContext, mut frame: Bytes) -> Result<ParsedRequest, String> {
    let RequestHeader { api_key, version, correlation_id, client_id } =
        RequestHeader::take(&mut frame).map_err(|why| format!("a request's header is malformed: {why}"))?;
    let position = API_INFOS.binary_search_by_key(&api_key, |info| info.key).ok();
    let position =
        position.filter(|position| API_INFOS[*position].is_offered(context.is_on_controller_listener()));
    let position = position.ok_or_else(|| format!("API {api_key} is not supported"))?;
    context.client_id = client_id;
    let call = Call { context, api: &API_INFOS[position], version, correlation_id, all_apis: API_INFOS };
    Ok(ParsedRequest { position, api: &APIS[position], call, body: frame })
}

/// The handler of a request that another node has forwarded to this one, the active controller. Returns
/// `None` if the request is malformed, or is not one for the controller.
fn prepare_forwarded(context: RequestContext, frame: Bytes) -> Option<Handler> {
    let ParsedRequest { api, call, body, .. } = parse(context, frame).ok()?;
    let is_valid =
        call.api.handled_by == HandledBy::ActiveController && call.api.versions.contains(&call.version);
    is_valid.then(|| prepare_handler(api, call, body).ok()).flatten()
}
