//! An OpenID Connect token endpoint, whose signed tokens the local Kafka accepts.

use std::{
    path::Path,
    sync::{Arc, LazyLock, Mutex},
    time::UNIX_EPOCH,
};

use aws_lc_rs::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair},
};
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use serde_json::{Value, json};

use super::scripted::{Reply, Request, ScriptedServer};
use crate::servers::USER;

/// The secret of the client [`USER`]. It has characters that must be encoded.
pub const CLIENT_SECRET: &str = "hunter2+/:&";
const ENCODED_SECRET: &str = "hunter2%2B%2F%3A%26";

pub(crate) const ISSUER: &str = "https://issuer.test";
pub(crate) const AUDIENCE: &str = "kafka";

/// Every issuer signs with this, so that each test can have its own.
static KEY: LazyLock<EcdsaKeyPair> =
    LazyLock::new(|| EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap());

/// The JSON Web Key Set that validates the tokens.
pub(crate) fn key_set() -> Value {
    let (x, y) = KEY.public_key().as_ref()[1..].split_at(32);
    let [x, y] = [x, y].map(|it| BASE64_URL_SAFE_NO_PAD.encode(it));
    json!({ "keys": [{ "kty": "EC", "crv": "P-256", "use": "sig", "kid": "1", "x": x, "y": y }] })
}

pub struct Issuer {
    pub server: ScriptedServer,
    pub token_url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    is_down: bool,
    /// When each token expires, in seconds since 1970.
    expiries: Vec<u64>,
}

impl Issuer {
    /// Its tokens last for `seconds`. With a folder of the test certificates, it has TLS.
    pub fn start(seconds: u64, certificates: Option<&Path>) -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let shared = state.clone();
        let script = move |request: &Request| shared.lock().unwrap().answer(request, seconds);
        let (server, scheme) = match certificates {
            Some(folder) => (ScriptedServer::secure(folder, script), "https"),
            None => (ScriptedServer::start(script), "http"),
        };
        Self {
            token_url: format!("{scheme}://127.0.0.1:{}/token", server.port),
            server,
            state,
        }
    }

    /// The manifest keys that log in with this issuer.
    pub fn keys(&self) -> String {
        format!(
            "oauth.token_url = '{}'\noauth.client_id = '{USER}'\noauth.client_secret = '{CLIENT_SECRET}'",
            self.token_url
        )
    }

    pub fn set_down(&self, is_down: bool) {
        self.state.lock().unwrap().is_down = is_down;
    }

    pub fn issued(&self) -> usize {
        self.state.lock().unwrap().expiries.len()
    }

    /// Whether the first `count` tokens have been issued, and have expired.
    pub fn have_expired(&self, count: usize) -> bool {
        let state = self.state.lock().unwrap();
        state.expiries.get(count - 1).is_some_and(|&it| it < now())
    }
}

impl State {
    fn answer(&mut self, request: &Request, seconds: u64) -> Reply {
        let parameter = |name: &str| {
            let mut pairs = request.body.split('&').filter_map(|it| it.split_once('='));
            pairs.find_map(|it| (it.0 == name).then_some(it.1))
        };
        let basic = BASE64_STANDARD.encode(format!("{USER}:{ENCODED_SECRET}"));
        let is_known = match request.headers.get("authorization") {
            Some(header) => *header == format!("Basic {basic}"),
            None => {
                ["client_id", "client_secret"].map(parameter) == [USER, ENCODED_SECRET].map(Some)
            }
        };
        if self.is_down {
            return Reply::new(503, "");
        }
        if !is_known || parameter("grant_type") != Some("client_credentials") {
            let echo = format!("{request:?}");
            return Reply::new(
                401,
                json!({ "error": "invalid_client", "error_description": echo }),
            );
        }
        let expiry = now() + seconds + 1;
        self.expiries.push(expiry);
        let audience = parameter("audience").unwrap_or(AUDIENCE);
        let token = sign(
            &json!({ "iss": ISSUER, "aud": audience, "sub": USER, "iat": now(), "exp": expiry }),
        );
        Reply::new(
            200,
            json!({ "access_token": token, "token_type": "Bearer", "expires_in": seconds }),
        )
    }
}

fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs()
}

fn sign(claims: &Value) -> String {
    let header = json!({ "alg": "ES256", "kid": "1" });
    let text =
        ([&header, claims].map(|it| BASE64_URL_SAFE_NO_PAD.encode(it.to_string()))).join(".");
    let signature = KEY.sign(&SystemRandom::new(), text.as_bytes()).unwrap();
    format!("{text}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
}
