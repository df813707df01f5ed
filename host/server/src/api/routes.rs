//! Every route. Both the router and the OpenAPI document are made from this list.

use axum::{Json, http::Method};

use super::{
    handlers::{self, LogQuery, ReadinessQuery, ShadowQuery, StatusQuery, TapQuery},
    openapi,
    route::{ResponseBody, Route, asset, json, route},
    state::{self, EntriesQuery, JSON_LINES},
};
use crate::{
    protocol::StepAction,
    status::{LogEntry, Sample, ShadowReport, StateReplaced, Status, StepStatus, TappedRecord},
};

#[rustfmt::skip]
pub(super) fn all() -> Vec<Route> {
    use Method as M;
    let text = || ResponseBody::Other("text/plain");
    let act = |path, summary, action| route(M::POST, path, summary, json::<StepStatus>(), move |scope| handlers::act(scope, action));
    vec![
        route(M::GET, "/healthz", "Answers while the host runs", text(), async || "ok\n").public(),
        route(M::GET, "/readyz", "Answers 503 until every tenant has listed its steps or failed to, while a step or a tenant is stalled, and while the host stops", text(), handlers::readiness).with_query::<ReadinessQuery>().public(),
        asset("/", "The page", "text/html; charset=utf-8", include_str!("../../page/index.html")),
        asset("/page.css", "The page's style", "text/css; charset=utf-8", include_str!("../../page/page.css")),
        asset("/page.js", "The page's script", "text/javascript; charset=utf-8", include_str!("../../page/page.js")),
        asset("/drawing.js", "The page's pictures", "text/javascript; charset=utf-8", include_str!("../../page/drawing.js")),
        route(M::GET, "/openapi.json", "This document", ResponseBody::Other("application/json"), async || Json(openapi::document(&all()))),
        route(M::GET, "/metrics", "Prometheus metrics of all that the token reaches", text(), handlers::metrics),
        route(M::GET, "/v1/status", "Every tenant and step that the token reaches", json::<Status>(), handlers::status).with_query::<StatusQuery>(),
        route(M::GET, "/v1/tenants/{tenant}", "A tenant and its steps", json::<Status>(), handlers::tenant),
        route(M::GET, "/v1/tenants/{tenant}/logs", "A tenant's recent log", json::<Vec<LogEntry>>(), handlers::log).with_query::<LogQuery>(),
        route(M::GET, "/v1/tenants/{tenant}/steps", "List a tenant's steps", json::<Vec<StepStatus>>(), handlers::steps),
        route(M::GET, "/v1/tenants/{tenant}/steps/{step}", "A step's status", json::<StepStatus>(), handlers::step),
        route(M::PUT, "/v1/tenants/{tenant}/steps/{step}", "Check a step and deploy it, or swap it in", json::<StepStatus>(), handlers::deploy).with_upload(),
        route(M::DELETE, "/v1/tenants/{tenant}/steps/{step}", "End a step, and remove its manifest, checkpoint and stored state", ResponseBody::Empty, handlers::remove),
        act("/v1/tenants/{tenant}/steps/{step}/pause", "Finish the in-flight batches, and read no more until resumed", StepAction::Pause),
        act("/v1/tenants/{tenant}/steps/{step}/resume", "Start a step that is not running", StepAction::Resume),
        act("/v1/tenants/{tenant}/steps/{step}/cancel", "End a step until it is deployed or resumed", StepAction::Cancel),
        route(M::POST, "/v1/tenants/{tenant}/steps/{step}/shadow", "Run new components beside the live ones, and compare", json::<ShadowReport>(), handlers::shadow).with_query::<ShadowQuery>().with_upload(),
        route(M::GET, "/v1/tenants/{tenant}/steps/{step}/logs", "A step's recent log", json::<Vec<LogEntry>>(), handlers::log).with_query::<LogQuery>(),
        route(M::GET, "/v1/tenants/{tenant}/steps/{step}/tap", "A sample of the records that pass next", json::<Vec<TappedRecord>>(), handlers::tap).with_query::<TapQuery>(),
        route(M::GET, "/v1/tenants/{tenant}/steps/{step}/history", "A step's last 300 samples of rate and latency", json::<Vec<Sample>>(), handlers::history),
        route(M::GET, "/v1/tenants/{tenant}/steps/{step}/state", "The entries of a step's keyed state, one a line", ResponseBody::Other(JSON_LINES), state::entries).with_query::<EntriesQuery>(),
        route(M::GET, "/v1/tenants/{tenant}/steps/{step}/state/export", "All of a step's keyed state, in the form that an import takes", ResponseBody::Other(JSON_LINES), state::export),
        route(M::PUT, "/v1/tenants/{tenant}/steps/{step}/state", "Replace a stopped step's keyed state with an export", json::<StateReplaced>(), state::import).with_body(JSON_LINES),
        route(M::DELETE, "/v1/tenants/{tenant}/steps/{step}/state", "Delete a stopped step's keyed state", json::<StateReplaced>(), state::reset),
    ]
}
