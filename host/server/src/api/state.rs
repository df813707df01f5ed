//! The handlers of a step's keyed state. The doc comments of their queries appear in the OpenAPI
//! document.

use std::io;

use axum::{
    Json,
    body::Body,
    extract::{Query, rejection::QueryRejection},
    http::header,
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::OwnedSemaphorePermit;
use weir_state::admin::StateQuery;

use super::{access::TenantScope, upload};
use crate::{
    error::ApiError,
    protocol::{Reply, StateChunk, StateRequest, TenantRequest},
};

pub(super) const JSON_LINES: &str = "application/x-ndjson";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct EntriesQuery {
    /// Only this key: a JSON object with its fields, or the value of its only field.
    key: Option<String>,
    /// Only the entries of this further child.
    child: Option<String>,
    /// Only the first this many entries. Default: all.
    count: Option<usize>,
}

/// A read that the tenant's process keeps open. Dropping this ends it.
struct OpenRead {
    scope: TenantScope,
    /// `None` before the first chunk, and after the last.
    id: Option<u64>,
    _permit: OwnedSemaphorePermit,
}

pub(super) async fn entries(
    scope: TenantScope,
    query: Result<Query<EntriesQuery>, QueryRejection>,
) -> Result<Response, ApiError> {
    let Query(EntriesQuery { key, child, count }) = query.map_err(ApiError::bad_request)?;
    read(scope, StateQuery::Entries { key, child, count }).await
}

pub(super) async fn export(scope: TenantScope) -> Result<Response, ApiError> {
    read(scope, StateQuery::Export).await
}

pub(super) async fn import(
    scope: TenantScope,
    body: Body,
) -> Result<Json<Box<RawValue>>, ApiError> {
    let (file, guard) = upload::receive_body(&scope, body).await?;
    // In its own task, so that a client's disconnect does not delete the file too early.
    let importing = tokio::spawn(async move {
        let _guard = guard;
        call(&scope, StateRequest::Import(file)).await
    });
    let imported = importing.await;
    (imported.map_err(|panic| ApiError::unavailable(panic.to_string()))?).map(Json)
}

pub(super) async fn reset(scope: TenantScope) -> Result<Json<Box<RawValue>>, ApiError> {
    call(&scope, StateRequest::Reset).await.map(Json)
}

async fn call(scope: &TenantScope, request: StateRequest) -> Reply {
    let step = scope.step.clone();
    (scope.tenant.call(TenantRequest::State { step, request })).await
}

/// An error after the first chunk breaks the connection, so that no client takes a part for all.
async fn read(scope: TenantScope, query: StateQuery) -> Result<Response, ApiError> {
    let mut read = OpenRead {
        _permit: upload::permit(&scope)?,
        scope,
        id: None,
    };
    // In its own task, so that the permit lasts as long as the work, which may be a whole restore.
    let opening = tokio::spawn(async move {
        let first = read.chunk(StateRequest::Read(query)).await?;
        Ok::<_, ApiError>((first, read))
    });
    let (first, read) = (opening.await).map_err(|it| ApiError::unavailable(it.to_string()))??;
    let rest = stream::unfold(read, |mut read| async move {
        let request = StateRequest::ResumeRead(read.id?);
        let chunk = read.chunk(request).await;
        Some((chunk.map_err(|it| io::Error::other(it.1)), read))
    });
    let body = Body::from_stream(stream::iter([Ok(first)]).chain(rest));
    Ok(([(header::CONTENT_TYPE, JSON_LINES)], body).into_response())
}

impl OpenRead {
    async fn chunk(&mut self, request: StateRequest) -> Result<String, ApiError> {
        let reply = call(&self.scope, request).await?;
        let StateChunk { text, read } = serde_json::from_str(reply.get())
            .map_err(|error| ApiError::unavailable(error.to_string()))?;
        self.id = read;
        Ok(text)
    }
}

impl Drop for OpenRead {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            let (step, request) = (self.scope.step.clone(), StateRequest::EndRead(id));
            (self.scope.tenant).send(TenantRequest::State { step, request });
        }
    }
}
