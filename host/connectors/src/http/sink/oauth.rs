//! Gets and renews a bearer token with OAuth 2 client credentials (RFC 6749, section 4.4).

use std::time::Duration;

use http::{
    HeaderValue, StatusCode,
    header::{ACCEPT, CONTENT_TYPE},
};
use serde_json::Value as Json;
use tokio::{sync::Mutex, time::Instant};
use url::form_urlencoded::{Serializer, byte_serialize};
use weir_core::{ConnectorError, records::Value};
use weir_manifest::{Key, Problem, Secret, Size, Tls};

use crate::{
    common::{BuildContext, http::HttpServer, net::SETUP_TIMEOUT},
    http::{
        config::OAuth,
        headers::{JSON, parse_value},
    },
};

const MAX_RESPONSE: Size = Size::mebibytes(1);

/// A token is renewed when this much of its life is over.
const RENEW_AT: f64 = 0.8;

/// The life of a token that states a longer one, or none.
const MAX_LIFE: Duration = Duration::from_secs(24 * 3600);

/// Only these of the endpoint's words are shown, since any others might repeat the secret.
const ERROR_CODES: [&str; 6] = [
    "invalid_client",
    "invalid_grant",
    "invalid_request",
    "invalid_scope",
    "unauthorized_client",
    "unsupported_grant_type",
];

pub(super) struct TokenSource {
    server: HttpServer,
    form: Secret,
    /// It is locked while a token is fetched, so that all requests share one attempt.
    latest: Mutex<Option<Attempt>>,
}

enum Attempt {
    Token {
        header: HeaderValue,
        renew_at: Instant,
    },
    Failed {
        error: ConnectorError,
        at: Instant,
    },
}

impl TokenSource {
    pub fn plan(
        config: &OAuth,
        sink_tls: Option<&Tls>,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Self, Problem> {
        let mut form = Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials");
        let scopes = config.scopes.as_ref().map(|it| it.each().join(" "));
        form.extend_pairs(scopes.filter(|it| !it.is_empty()).map(|it| ("scope", it)));
        form.extend_pairs(&config.parameters);
        let (id, secret) = (config.client_id.as_str(), config.client_secret.expose());
        let (mut username, mut password) = (None, None);
        if config.credentials_in_body {
            form.extend_pairs([("client_id", id), ("client_secret", secret)]);
        } else {
            // Section 2.3.1 has both encoded as in a form first.
            let encode = |text: &str| String::from_iter(byte_serialize(text.as_bytes()));
            (username, password) = (Some(encode(id)), Some(Secret::from(encode(secret))));
        }
        let url = &config.token_url;
        let is_secure = url
            .expose()
            .trim()
            .to_ascii_lowercase()
            .starts_with("https:");
        let tls = config.tls.as_ref().or(sink_tls.filter(|_| is_secure));
        Ok(Self {
            server: HttpServer::plan(
                url,
                username.as_deref(),
                password.as_ref(),
                tls,
                key,
                context,
            )?,
            form: form.finish().into(),
            latest: Mutex::default(),
        })
    }

    pub async fn header(&self) -> Result<HeaderValue, ConnectorError> {
        let asked = Instant::now();
        let mut latest = self.latest.lock().await;
        match &*latest {
            Some(Attempt::Token { header, renew_at }) if asked < *renew_at => {
                return Ok(header.clone());
            }
            Some(Attempt::Failed { error, at }) if asked < *at => return Err(error.clone()),
            _ => {}
        }
        let (start, remote) = (Instant::now(), &self.server.server.remote);
        match remote.with_timeout(SETUP_TIMEOUT, self.fetch()).await {
            Ok((header, life)) => {
                let renew_at = start + life.mul_f64(RENEW_AT);
                *latest = Some(Attempt::Token {
                    header: header.clone(),
                    renew_at,
                });
                Ok(header)
            }
            Err(error) => {
                let (error, at) = (error.context("no OAuth token"), Instant::now());
                *latest = Some(Attempt::Failed {
                    error: error.clone(),
                    at,
                });
                Err(error)
            }
        }
    }

    /// Forgets a token that the service has refused, unless it has been replaced already.
    pub async fn discard(&self, refused: &HeaderValue) {
        let mut latest = self.latest.lock().await;
        latest.take_if(|it| matches!(it, Attempt::Token { header, .. } if header == refused));
    }

    async fn fetch(&self) -> Result<(HeaderValue, Duration), ConnectorError> {
        let server = &self.server;
        let request = (server.client.post(server.server.url.clone()))
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header(ACCEPT, JSON)
            .body(self.form.expose().to_owned());
        let response = server.send(request).await?;
        let status = response.status();
        let body = server.body_within(MAX_RESPONSE, response).await?;
        let json: Json = serde_json::from_slice(&body.unwrap_or_default()).unwrap_or_default();
        if !status.is_success() {
            return Err(self.classify(status, &json));
        }
        let is_bearer = json["token_type"]
            .as_str()
            .is_none_or(|it| it.eq_ignore_ascii_case("bearer"));
        let token = json["access_token"]
            .as_str()
            .filter(|it| is_bearer && !it.is_empty());
        let header = token.and_then(|it| parse_value(Value::String(&format!("Bearer {it}"))).ok());
        let header = header.ok_or_else(|| {
            ConnectorError::Permanent(
                server.describe_status(status, "it is not a bearer token; check `oauth.token_url`"),
            )
        })?;
        // Some endpoints quote the number.
        let life = &json["expires_in"];
        let life = life.as_f64().or_else(|| life.as_str()?.parse().ok());
        let life = life.and_then(|it| Duration::try_from_secs_f64(it).ok());
        Ok((header, life.unwrap_or(MAX_LIFE).min(MAX_LIFE)))
    }

    fn classify(&self, status: StatusCode, json: &Json) -> ConnectorError {
        if !matches!(status.as_u16(), 400 | 401 | 403) {
            return self.server.status_error(status, "check `oauth.token_url`");
        }
        let code = ERROR_CODES.into_iter().find(|&it| json["error"] == it);
        let detail = format!(
            "{}; check `oauth.client_id`, `oauth.client_secret` and `oauth.scopes`",
            code.unwrap_or("it refuses the login")
        );
        ConnectorError::LoginRefused(self.server.describe_status(status, &detail))
    }
}
