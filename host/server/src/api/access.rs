//! Who is asking, and whether the tenant in the path is theirs.

use std::sync::Arc;

use axum::{
    extract::{FromRequestParts, Path, Request, State},
    http::{Method, header, request::Parts},
    middleware::Next,
    response::{AppendHeaders, IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use tokio::sync::OwnedSemaphorePermit;
use weir_manifest::suggest;

use crate::{
    host::{Caller, Host, Lodger},
    link::Refusal,
};

const CHALLENGES: [&str; 2] = [
    r#"Basic realm="Weir: any name, and the token as password""#,
    "Bearer",
];

pub(super) async fn authenticate(
    State(host): State<Arc<Host>>,
    mut request: Request,
    next: Next,
) -> Response {
    let Some(caller) = token(&request).and_then(|token| host.caller(&token)) else {
        // Chromium reads one challenge from each header.
        let challenge = AppendHeaders(CHALLENGES.map(|it| (header::WWW_AUTHENTICATE, it)));
        let cause =
            "this needs a tenant's token or the admin token, as `Authorization: Bearer TOKEN`";
        return (challenge, Refusal(401, cause.to_owned())).into_response();
    };
    request.extensions_mut().insert(caller);
    next.run(request).await
}

fn token(request: &Request) -> Option<Vec<u8>> {
    let header = request
        .headers()
        .get(header::AUTHORIZATION)?
        .to_str()
        .ok()?;
    let (scheme, value) = header.split_once(' ')?;
    match scheme.to_lowercase().as_str() {
        "bearer" => Some(value.trim().into()),
        // A browser sends this by itself, on any site's behalf, so it can only read.
        "basic" if request.method() == Method::GET => {
            let login = BASE64_STANDARD.decode(value.trim()).ok()?;
            Some(login.splitn(2, |byte| *byte == b':').nth(1)?.into())
        }
        _ => None,
    }
}

/// The tenant that the path names. A handler has no other way to one.
pub(super) struct Reached {
    pub lodger: Arc<Lodger>,
    /// Empty if the path names none.
    pub step: String,
    _turn: Option<OwnedSemaphorePermit>,
}

#[derive(Deserialize)]
struct Named {
    tenant: String,
    #[serde(default)]
    step: String,
}

impl FromRequestParts<Arc<Host>> for Reached {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, host: &Arc<Host>) -> Result<Self, Refusal> {
        let Path(Named { tenant, step }) = Path::from_request_parts(parts, host)
            .await
            .map_err(Refusal::bad_request)?;
        let caller = parts
            .extensions
            .get::<Caller>()
            .filter(|it| it.reaches(&tenant));
        let caller = caller
            .ok_or_else(|| Refusal(403, format!("this token does not reach tenant `{tenant}`")))?;
        let lodger = host.lodger(&tenant).ok_or_else(|| {
            let fix = suggest(
                &tenant,
                host.lodgers(caller).iter().map(|it| &it.terms.name),
            );
            Refusal::not_found(format!("there is no tenant `{tenant}`; {fix}"))
        })?;
        let _turn = turn(caller, &lodger)?;
        Ok(Self {
            lodger,
            step,
            _turn,
        })
    }
}

/// The tenants that the caller's token reaches.
pub(super) struct AllReached {
    pub lodgers: Vec<Arc<Lodger>>,
    _turns: Vec<Option<OwnedSemaphorePermit>>,
}

impl FromRequestParts<Arc<Host>> for AllReached {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, host: &Arc<Host>) -> Result<Self, Refusal> {
        let caller = parts.extensions.get::<Caller>();
        let caller = caller.ok_or_else(|| Refusal(401, "this needs a token".to_owned()))?;
        let lodgers = host.lodgers(caller);
        let _turns = lodgers
            .iter()
            .map(|it| turn(caller, it))
            .collect::<Result<_, _>>()?;
        Ok(Self { lodgers, _turns })
    }
}

/// The operator needs none, so that a tenant cannot keep them out.
fn turn(caller: &Caller, lodger: &Lodger) -> Result<Option<OwnedSemaphorePermit>, Refusal> {
    match caller {
        Caller::Admin => Ok(None),
        Caller::Tenant(_) => {
            (lodger.requests.clone().try_acquire_owned().map(Some)).map_err(|_| {
                Refusal(
                    429,
                    "the tenant has too many requests open; try again when one has ended"
                        .to_owned(),
                )
            })
        }
    }
}
