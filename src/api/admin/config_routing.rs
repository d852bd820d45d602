//! Splits an AlterConfigs or IncrementalAlterConfigs request between the node that received it and the active
//! controller, and joins the results.
//!
//! Other requests for the controller are forwarded whole. From these two, the resources that the node has
//! handled or refused are first taken out.

use bytes::Bytes;
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};

use crate::api::prelude::*;
use crate::broker::ControllerResponse;
use crate::broker::operations::{ConfigAlteration, ConfigResourceType};

/// One of the two requests that alter settings.
pub(super) trait AlterRequest: Request + Sync {
    /// Whether the settings that the request does not name are deleted.
    const REPLACES: bool;

    fn validate_only(&self) -> bool;

    /// The changes to each resource, in order.
    fn alterations(&self) -> Vec<ConfigAlteration<'_>>;

    /// The same request with only the resources at these positions.
    fn with_only(&self, positions: &[usize]) -> Self;

    /// The error code and the message of each resource in a response.
    fn errors(response: Self::Response) -> Vec<(i16, Option<StrBytes>)>;
}

/// Carries out a request, and returns one result for each of its resources, in order.
pub(super) async fn alter<R: AlterRequest>(call: &Call, request: &R) -> Vec<Result<(), ApiError>> {
    let context = &call.context;
    let validate_only = request.validate_only();
    let alterations = request.alterations();
    if context.is_forwarded() {
        return context.alter_configs(alterations, R::REPLACES, validate_only).await;
    }
    let mut results = context.alter_own_configs(&alterations, R::REPLACES, validate_only).await;
    let positions: Vec<usize> = (0..results.len()).filter(|position| results[*position].is_none()).collect();
    let mut undecided = Vec::new();
    for (alteration, result) in alterations.into_iter().zip(&results) {
        if result.is_none() {
            undecided.push(alteration);
        }
    }
    let alters_broker = undecided.iter().any(|it| it.resource.kind == ConfigResourceType::BROKER);
    let reloads_stores = undecided.iter().any(ConfigAlteration::names_store_location);

    let frame = if positions.is_empty() { None } else { encode(call, &request.with_only(&positions)) };
    if let Some(frame) = frame {
        let local = context.alter_configs(undecided, R::REPLACES, validate_only);
        let decided = match context.run_at_controller(frame, local).await {
            ControllerResponse::Local(decided) => decided,
            ControllerResponse::Forwarded(frame) => decode::<R>(call, frame).unwrap_or_default(),
            ControllerResponse::Rejected => Vec::new(),
        };
        for (position, result) in positions.into_iter().zip(decided) {
            results[position] = Some(result);
        }
    }
    if alters_broker && !validate_only {
        context.await_own_configs(reloads_stores).await;
    }
    let unanswered =
        || ApiError::new(ErrorCode::UnknownServerError, "The controller gave no result for this.");
    results.into_iter().map(|result| result.unwrap_or_else(|| Err(unanswered()))).collect()
}

/// Encodes a request with its header, in the version that the client used.
fn encode<R: Request>(call: &Call, request: &R) -> Option<Bytes> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(call.version)
        .with_correlation_id(call.correlation_id)
        .with_client_id(Some(StrBytes::from_string(call.context.client_id.to_text())));
    let mut frame = Vec::new();
    header.encode(&mut frame, R::header_version(call.version)).ok()?;
    request.encode(&mut frame, call.version).ok()?;
    Some(frame.into())
}

/// Reads the results from the controller's response, whose frame begins with its length.
fn decode<R: AlterRequest>(call: &Call, frame: Bytes) -> Option<Vec<Result<(), ApiError>>> {
    let mut rest = frame.slice_ref(frame.get(4..)?);
    ResponseHeader::decode(&mut rest, R::Response::header_version(call.version)).ok()?;
    let response = R::Response::decode(&mut rest, call.version).ok()?;
    let results =
        R::errors(response).into_iter().map(|(code, message)| match ErrorCode::try_from_code(code) {
            None => Ok(()),
            Some(code) => Err(ApiError::new(code, message.unwrap_or_default().to_string())),
        });
    Some(results.collect())
}
