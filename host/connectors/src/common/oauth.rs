//! Access tokens by the client credentials grant of OAuth 2 (RFC 6749, section 4.4).

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{
    StatusCode,
    header::{ACCEPT, CONTENT_TYPE},
};
use indexmap::IndexMap;
use jiff::Timestamp;
use percent_encoding::utf8_percent_encode;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};
use url::{Url, form_urlencoded};
use weir_core::ConnectorError;
use weir_manifest::{Key, Problem, Secret, Size, Tls};

use crate::common::{
    BuildContext,
    confine::admit_address,
    http::{HttpServer, RESERVED},
    net::SETUP_TIMEOUT,
};

const MAX_ANSWER: Size = Size(64 << 10);

/// Assumed for a token that does not say when it expires.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(300);

/// A token is renewed no sooner and no later than this, whatever lifetime it claims.
const MIN_USE: Duration = Duration::from_secs(1);
const MAX_USE: Duration = Duration::from_secs(12 * 60 * 60);

/// The standard's error codes, each with the key to check. Nothing else of an answer is quoted,
/// because a service may repeat the request in it.
const ERRORS: [(&str, &str); 8] = [
    ("invalid_client", LOGIN_KEYS),
    ("invalid_grant", LOGIN_KEYS),
    ("unauthorized_client", GRANT),
    ("unsupported_grant_type", GRANT),
    ("access_denied", GRANT),
    ("invalid_scope", "`scope`"),
    ("invalid_target", "`parameters`"),
    ("invalid_request", "`scope`, `parameters` and `client_auth`"),
];
const LOGIN_KEYS: &str = "`client_id`, `client_secret` and `client_auth`";
const GRANT: &str = "the client's secret, and that it may use the client credentials grant";

/// Logs in with access tokens from an OAuth 2 or OpenID Connect service.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OAuth {
    /// The service's token endpoint. No redirect is followed, and no proxy is used.
    pub token_url: Secret,
    /// The client to ask as, with the client credentials grant.
    pub client_id: String,
    /// The secret of `client_id`.
    pub client_secret: Secret,
    /// The scopes to ask for, with spaces between them.
    pub scope: Option<String>,
    /// Further parameters of the request, such as `audience`.
    #[serde(default)]
    pub parameters: IndexMap<String, String>,
    /// Send the id and the secret in a `basic` header, or in the form with `post`. Default: `basic`.
    #[serde(default)]
    pub client_auth: ClientAuth,
    /// For the token service alone. Default: the system's authorities for an `https://` URL.
    pub tls: Option<Tls>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ClientAuth {
    #[default]
    Basic,
    Post,
}

pub(crate) struct Token {
    /// Visible ASCII only, so it is safe in a header.
    pub value: Secret,
    /// Counted from before the token was asked for.
    pub lifetime: Duration,
}

/// Keeps a token for half its lifetime, which leaves the other half to outlast an outage.
#[derive(Default)]
pub(crate) struct TokenCache {
    latest: Mutex<Option<Attempt>>,
    is_discarded: AtomicBool,
}

/// A token and when it is due to be renewed, or an error and when it came.
type Attempt = (Result<Secret, ConnectorError>, Instant);

impl TokenCache {
    /// Awaits `fetch` only if a new token is due. Other callers wait meanwhile, and share its result.
    pub async fn get(
        &self,
        fetch: impl Future<Output = Result<Token, ConnectorError>>,
    ) -> Result<Secret, ConnectorError> {
        let called = Instant::now();
        let mut latest = self.latest.lock().await;
        let is_discarded = self.is_discarded.swap(false, Relaxed);
        latest.take_if(|(_, until)| is_discarded || *until <= called);
        if let Some((result, _)) = &*latest {
            return result.clone();
        }
        let asked = Instant::now();
        let attempt = match fetch.await {
            Ok(it) => (
                Ok(it.value),
                asked + (it.lifetime / 2).clamp(MIN_USE, MAX_USE),
            ),
            Err(error) => (Err(error), Instant::now()),
        };
        latest.insert(attempt).0.clone()
    }

    /// For when a server has refused a token, which another caller may have replaced since.
    pub async fn discard_if(&self, is_refused: impl FnOnce(&Secret) -> bool) {
        let mut latest = self.latest.lock().await;
        latest.take_if(|(result, _)| result.as_ref().is_ok_and(is_refused));
    }

    /// For when a server has refused the token.
    pub fn discard(&self) {
        self.is_discarded.store(true, Relaxed);
    }
}

pub(crate) struct TokenService {
    http: HttpServer,
    client_id: String,
    form: Secret,
}

impl TokenService {
    /// `key` is the place of `config` in the manifest.
    pub fn plan(config: &OAuth, key: &Key, context: BuildContext<'_>) -> Result<Self, Problem> {
        check_url(config, &key.join("token_url"), context)?;
        let (id, secret) = (&*config.client_id, config.client_secret.expose());
        let login = [("client_id", id), ("client_secret", secret)];
        if let Some((name, _)) = login.iter().find(|it| it.1.is_empty()) {
            let problem = key.join(name).problem(format!("`{name}` is empty"));
            return Err(problem.fix("take it from the token service's settings of the client"));
        }
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials");
        let scope = config.scope.iter().filter(|it| !it.is_empty());
        form.extend_pairs(scope.map(|it| ("scope", it)));
        for (name, value) in &config.parameters {
            if ["grant_type", "scope", "client_id", "client_secret"].contains(&name.as_str()) {
                let key = key.join("parameters").join(name);
                let problem = key.problem(format!("Weir sends `{name}` itself"));
                return Err(problem.fix("remove it, and use the key of that name if there is one"));
            }
            form.append_pair(name, value);
        }
        // The standard has both encoded before they go into the header.
        let encode = |text| utf8_percent_encode(text, RESERVED).to_string();
        let (username, password) = match config.client_auth {
            ClientAuth::Basic => (Some(encode(id)), Some(Secret::from(encode(secret)))),
            ClientAuth::Post => {
                form.extend_pairs(login);
                (None, None)
            }
        };
        let (url, tls) = (&config.token_url, config.tls.as_ref());
        let (username, password) = (username.as_deref(), password.as_ref());
        Ok(Self {
            http: HttpServer::plan(url, username, password, tls, key, context)?,
            client_id: id.to_owned(),
            form: form.finish().into(),
        })
    }

    /// Asks for a new token.
    pub async fn fetch(&self) -> Result<Token, ConnectorError> {
        let remote = &self.http.server.remote;
        let token = remote.with_timeout(SETUP_TIMEOUT, self.request()).await;
        token.map_err(|error| error.context("the token service gave no token"))
    }

    async fn request(&self) -> Result<Token, ConnectorError> {
        let http = &self.http;
        let request = (http.client.post(http.server.url.clone()))
            .header(ACCEPT, "application/json")
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(self.form.expose().to_owned());
        let (mut response, mut body) = (http.send(request).await?, Vec::new());
        while body.len() <= MAX_ANSWER.0
            && let Some(chunk) = response.chunk().await.map_err(|it| http.classify(&it))?
        {
            body.extend_from_slice(&chunk);
        }
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        if !response.status().is_success() {
            return Err(self.refusal(response.status(), &answer));
        }
        let token = match body.len() > MAX_ANSWER.0 {
            true => Err(format!("is larger than {MAX_ANSWER}")),
            false => parse_token(&answer).map_err(str::to_owned),
        };
        token.map_err(|cause| {
            let endpoint = &http.server.remote.endpoint;
            ConnectorError::Permanent(format!(
                "the answer of {endpoint} {cause}; check `token_url`"
            ))
        })
    }

    fn refusal(&self, status: StatusCode, answer: &Value) -> ConnectorError {
        let known = ERRORS.iter().find(|it| answer["error"] == it.0);
        let (code, keys) = match (status.as_u16(), known) {
            (408 | 429 | 500.., _) => return self.http.status_error(status, "check that it works"),
            (_, Some(known)) => *known,
            (401 | 403, None) => (status.canonical_reason().unwrap_or_default(), LOGIN_KEYS),
            _ => return self.http.status_error(status, "check `token_url`"),
        };
        ConnectorError::LoginRefused(format!(
            "{} refused the login of client `{}` ({code}); check {keys}",
            self.http.server.remote.endpoint,
            self.client_id.escape_debug()
        ))
    }
}

fn check_url(config: &OAuth, key: &Key, context: BuildContext<'_>) -> Result<(), Problem> {
    // An `@` anywhere may be the end of a password, of which the host's name would show a part.
    let text = Some(config.token_url.expose().trim()).filter(|it| !it.contains('@'));
    let url = text.and_then(|it| Url::parse(it).ok());
    let Some(url) = url.filter(|it| matches!(it.scheme(), "http" | "https")) else {
        let problem = key.problem("this is not the URL of a token endpoint");
        return Err(problem.fix("write `https://HOST/PATH`, without a login"));
    };
    if config.tls.is_some() && url.scheme() == "http" {
        let problem = key.problem("`tls` is set, but this URL is plain");
        return Err(problem.fix("start it with `https://`"));
    }
    let host = url.host_str().unwrap_or_default();
    let port = url.port_or_known_default().unwrap_or_default();
    admit_address(context.connect, &format!("{host}:{port}"), key).map(drop)
}

/// An error completes a sentence about the answer.
fn parse_token(answer: &Value) -> Result<Token, &'static str> {
    let value = answer["access_token"].as_str().filter(|it| !it.is_empty());
    let value = value.ok_or("has no `access_token`")?;
    if !value.bytes().all(|it| it.is_ascii_graphic()) {
        return Err("has a token with characters that no token may have");
    }
    // Some services send the number as text.
    let stated = &answer["expires_in"];
    let stated = stated.as_f64().or_else(|| stated.as_str()?.parse().ok());
    let seconds = stated.or_else(|| Some(jwt_expiry(value)? - Timestamp::now().as_second() as f64));
    Ok(Token {
        value: value.to_owned().into(),
        lifetime: seconds.map_or(DEFAULT_LIFETIME, |it| Duration::from_secs(it as u64)),
    })
}

/// The claim `exp`, if the token is a JSON Web Token. Checking its signature is the server's job.
fn jwt_expiry(token: &str) -> Option<f64> {
    let claims = BASE64_URL_SAFE_NO_PAD
        .decode(token.split('.').nth(1)?)
        .ok()?;
    serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::time::advance;

    use super::*;

    #[test]
    fn a_lifetime_comes_from_the_answer_or_else_from_the_token() {
        let claims = json!({ "exp": Timestamp::now().as_second() + 1000 });
        let jwt = format!("a.{}.c", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()));
        let seconds = |token: &str, stated: Value| {
            let answer = json!({ "access_token": token, "expires_in": stated });
            parse_token(&answer).unwrap().lifetime.as_secs()
        };
        assert_eq!(seconds(&jwt, json!(60)), 60);
        assert_eq!(seconds(&jwt, json!("60")), 60);
        assert!((900..=1000).contains(&seconds(&jwt, Value::Null)));
        assert_eq!(seconds("opaque", Value::Null), 300);
        assert_eq!(seconds("opaque", json!(-1)), 0);
        assert_eq!(seconds("opaque", json!(1e300)), u64::MAX);
    }

    #[tokio::test(start_paused = true)]
    async fn a_token_is_kept_for_half_its_lifetime_unless_it_is_refused() {
        let cache = TokenCache::default();
        let get = async |next: &str, seconds| {
            let (value, lifetime) = (next.to_owned().into(), Duration::from_secs(seconds));
            let token = cache.get(async { Ok(Token { value, lifetime }) }).await;
            token.unwrap().expose().to_owned()
        };
        assert_eq!(get("a", 100).await, "a");
        advance(Duration::from_secs(49)).await;
        assert_eq!(get("b", 100).await, "a");
        advance(Duration::from_secs(1)).await;
        assert_eq!(get("b", 100).await, "b");
        cache.discard();
        assert_eq!(get("c", 0).await, "c");
        assert_eq!(get("d", u64::MAX).await, "c");
        advance(MIN_USE).await;
        assert_eq!(get("d", u64::MAX).await, "d");
        advance(MAX_USE).await;
        assert_eq!(get("e", 100).await, "e");
    }
}
