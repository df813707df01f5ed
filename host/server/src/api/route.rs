//! The description of one route, for both the router and the OpenAPI document.

use std::sync::Arc;

use axum::{
    handler::Handler,
    http::{Method, header},
    routing::{MethodFilter, MethodRouter, on},
};
use schemars::{JsonSchema, Schema, SchemaGenerator};

use crate::supervisor::Host;

pub(super) type SchemaFn = fn(&mut SchemaGenerator) -> Schema;

pub(super) struct Route {
    pub method: Method,
    pub path: &'static str,
    pub summary: &'static str,
    pub handler: MethodRouter<Arc<Host>>,
    /// The route needs no token.
    pub is_public: bool,
    pub query: Option<SchemaFn>,
    pub takes_upload: bool,
    /// The media type of any other request body.
    pub body: Option<&'static str>,
    pub response: ResponseBody,
}

pub(super) enum ResponseBody {
    Json(SchemaFn),
    /// Any other media type.
    Other(&'static str),
    Empty,
}

pub(super) fn route<T: 'static>(
    method: Method,
    path: &'static str,
    summary: &'static str,
    response: ResponseBody,
    handler: impl Handler<T, Arc<Host>>,
) -> Route {
    let filter = MethodFilter::try_from(method.clone()).expect("it is a standard method");
    Route {
        method,
        path,
        summary,
        handler: on(filter, handler),
        is_public: false,
        query: None,
        takes_upload: false,
        body: None,
        response,
    }
}

pub(super) fn asset(
    path: &'static str,
    summary: &'static str,
    media_type: &'static str,
    content: &'static str,
) -> Route {
    let response = move || async move { ([(header::CONTENT_TYPE, media_type)], content) };
    route(
        Method::GET,
        path,
        summary,
        ResponseBody::Other(media_type),
        response,
    )
}

pub(super) fn json<T: JsonSchema>() -> ResponseBody {
    ResponseBody::Json(SchemaGenerator::subschema_for::<T>)
}

impl Route {
    pub(super) fn public(self) -> Self {
        Self {
            is_public: true,
            ..self
        }
    }

    pub(super) fn with_query<T: JsonSchema>(self) -> Self {
        let query = Some(T::json_schema as SchemaFn);
        Self { query, ..self }
    }

    pub(super) fn with_body(self, media_type: &'static str) -> Self {
        let body = Some(media_type);
        Self { body, ..self }
    }

    pub(super) fn with_upload(self) -> Self {
        Self {
            takes_upload: true,
            ..self
        }
    }
}
