//! The API's description, in OpenAPI 3.1.

use schemars::{SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

use super::route::{ResponseBody, Route};
use crate::status::ErrorResponse;

pub(super) fn document(routes: &[Route]) -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|it| it.definitions_path = "/components/schemas".into());
    let (mut generator, mut paths) = (settings.into_generator(), json!({}));
    for route in routes {
        paths[route.path][route.method.as_str().to_lowercase()] = operation(route, &mut generator);
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Weir admin API", "version": env!("CARGO_PKG_VERSION") },
        "security": [{ "token": [] }],
        "paths": paths,
        "components": {
            "schemas": generator.take_definitions(true),
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
        },
    })
}

fn operation(route: &Route, generator: &mut SchemaGenerator) -> Value {
    let names = route
        .path
        .split('/')
        .filter_map(|it| it.strip_prefix('{')?.strip_suffix('}'));
    let mut parameters: Vec<Value> =
        (names.map(|name| json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } }))).collect();
    let query = route
        .query
        .map(|schema_fn| schema_fn(generator).to_value())
        .unwrap_or_default();
    for (name, schema) in query["properties"].as_object().into_iter().flatten() {
        parameters.push(json!({ "name": name, "in": "query", "description": schema["description"], "schema": schema }));
    }
    let (status, content) = match route.response {
        ResponseBody::Json(schema_fn) => (
            "200",
            json!({ "application/json": { "schema": schema_fn(generator) } }),
        ),
        ResponseBody::Other(media_type) => ("200", json!({ media_type: {} })),
        ResponseBody::Empty => ("204", json!({})),
    };
    let failure =
        json!({ "application/json": { "schema": generator.subschema_for::<ErrorResponse>() } });
    let mut operation = json!({
        "summary": route.summary,
        "parameters": parameters,
        "responses": {
            status: { "description": "Done", "content": content },
            "default": { "description": "Refused, with the cause", "content": failure },
        },
    });
    if route.is_public {
        operation["security"] = json!([]);
    }
    if let Some(media_type) = route.body {
        operation["requestBody"] = json!({ "required": true, "content": { media_type: {} } });
    }
    if route.takes_upload {
        let file = json!({ "type": "string", "format": "binary" });
        let about = "Each has as its file name the path that the manifest gives it. One that is left out is taken from the tenant's folder.";
        let form = json!({
            "type": "object",
            "required": ["manifest"],
            "properties": { "manifest": file, "descriptor_set": file, "schema": file, "component": { "type": "array", "items": file, "description": about } },
        });
        operation["requestBody"] =
            json!({ "required": true, "content": { "multipart/form-data": { "schema": form } } });
    }
    operation
}
