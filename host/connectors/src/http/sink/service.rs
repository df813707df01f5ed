//! Sends a request, and says what its answer means.

use std::time::{Duration, SystemTime};

use http::{
    HeaderMap, HeaderValue, StatusCode,
    header::{AUTHORIZATION, DATE, RETRY_AFTER},
};
use tokio::time::timeout;
use weir_core::{Backpressure, ConnectorError};
use weir_manifest::{Key, Problem, Size};

use super::{login::Login, request::Request, url::split_origin};
use crate::{
    common::{
        BuildContext,
        http::{HttpServer, client},
        net::SETUP_TIMEOUT,
    },
    http::config::HttpSinkConfig,
};

/// A longer `Retry-After` is cut to this.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// An answer's body is read only so that its connection can be used again, and only within these.
const MAX_SKIPPED: Size = Size::mebibytes(1);
const SKIP_TIMEOUT: Duration = Duration::from_secs(1);

/// The server at the origin of the sink's `url`.
pub(in crate::http) fn plan_server(
    config: &HttpSinkConfig,
    key: &Key,
    context: BuildContext<'_>,
) -> Result<HttpServer, Problem> {
    let origin = split_origin(config.url.expose(), &key.join("url"))?
        .0
        .to_owned()
        .into();
    let (username, password) = (config.username.as_deref(), config.password.as_ref());
    let mut server = HttpServer::plan(
        &origin,
        username,
        password,
        config.tls.as_ref(),
        key,
        context,
    )?;
    // The usual client has a limit on silence, which would cut a longer `timeout` short.
    let patient = client(server.server.remote.tls.as_ref()).connect_timeout(SETUP_TIMEOUT);
    server.client = patient
        .build()
        .map_err(|error| key.problem(error.to_string()))?;
    Ok(server)
}

pub(super) enum Verdict {
    Stored,
    /// The service will never take this request, for this reason.
    Refused(String),
    Later(Backpressure),
}

pub(super) struct Service {
    pub server: HttpServer,
    pub login: Login,
    pub timeout: Duration,
    /// Each record chooses its URL, so a redirect may be for that record alone.
    pub has_fields: bool,
}

impl Service {
    /// Finds what faults it can without sending a request.
    pub async fn probe(&self) -> Result<(), ConnectorError> {
        let remote = &self.server.server.remote;
        remote.with_timeout(SETUP_TIMEOUT, remote.connect()).await?;
        self.login.header().await.map(drop)
    }

    pub async fn send(&self, request: &Request) -> Result<Verdict, ConnectorError> {
        match self.send_with_login(request).await {
            Ok((status, headers)) => self.judge(status, &headers),
            // Unlike an error, this keeps the records that the same write has stored.
            Err(ConnectorError::Transient(cause)) => {
                Ok(Verdict::Later(Backpressure::Overloaded(cause)))
            }
            Err(error) => Err(error),
        }
    }

    async fn send_with_login(
        &self,
        request: &Request,
    ) -> Result<(StatusCode, HeaderMap), ConnectorError> {
        let login = self.login.header().await?;
        let answer = self.exchange(request, login.clone()).await?;
        // A token can be revoked before its time.
        if let (StatusCode::UNAUTHORIZED, Login::OAuth(_), Some(refused)) =
            (answer.0, &self.login, &login)
        {
            self.login.discard(refused).await;
            return self.exchange(request, self.login.header().await?).await;
        }
        Ok(answer)
    }

    async fn exchange(
        &self,
        request: &Request,
        login: Option<HeaderValue>,
    ) -> Result<(StatusCode, HeaderMap), ConnectorError> {
        let (server, mut headers) = (&self.server, request.headers.clone());
        headers.extend(login.map(|it| (AUTHORIZATION, it)));
        let mut builder = (server
            .client
            .request(request.method.clone(), request.url.clone()))
        .headers(headers);
        if let Some(body) = &request.body {
            // The client leaves out a length of 0, which many servers require.
            builder = builder
                .header(http::header::CONTENT_LENGTH, body.len())
                .body(body.clone());
        }
        let mut response = (server
            .server
            .remote
            .with_timeout(self.timeout, server.send(builder)))
        .await?;
        let answer = (response.status(), std::mem::take(response.headers_mut()));
        timeout(SKIP_TIMEOUT, server.body_within(MAX_SKIPPED, response))
            .await
            .ok();
        Ok(answer)
    }

    /// It never quotes the answer's body, which may repeat the record or the login.
    fn judge(&self, status: StatusCode, headers: &HeaderMap) -> Result<Verdict, ConnectorError> {
        let answered = format!("{} answered {status}", self.server.server.remote.endpoint);
        match status.as_u16() {
            200..300 => Ok(Verdict::Stored),
            401 | 403 | 407 => Err(ConnectorError::LoginRefused(format!(
                "{answered}, so it refuses the login; {}",
                self.login.fix()
            ))),
            408 | 429 | 500.. => Ok(Verdict::Later(match retry_after(headers) {
                Some(wait) => Backpressure::RetryAfter(answered, wait),
                None => Backpressure::Overloaded(answered),
            })),
            code if code >= 400 || self.has_fields => {
                Ok(Verdict::Refused(format!("the service answered {status}")))
            }
            _ => Err(ConnectorError::Permanent(format!(
                "{answered}, and no redirect is followed; set `url` to where the service is"
            ))),
        }
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok().map(str::trim);
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    let wait = match text(RETRY_AFTER)?.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok()?,
        // The two clocks may differ, so the service's own counts.
        Err(_) => {
            (date(RETRY_AFTER)?.duration_since(date(DATE).unwrap_or_else(SystemTime::now))).ok()?
        }
    };
    Some(wait.min(MAX_RETRY_AFTER))
}
