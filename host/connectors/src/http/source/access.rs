//! Who may send.

use std::net::IpAddr;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use http::{
    HeaderMap, HeaderName, StatusCode,
    header::{AUTHORIZATION, COOKIE, ORIGIN, PROXY_AUTHORIZATION, WWW_AUTHENTICATE},
};
use sha2::{Digest, Sha256, digest::Output};
use weir_manifest::{Key, Problem};

use super::{answer::Refusal, signature::Signature};
use crate::http::config::HttpSourceConfig;

pub(in crate::http) fn is_loopback(host: &str) -> bool {
    let address = host.parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|it| it.to_canonical().is_loopback())
}

pub(super) struct Access {
    /// Digests are compared, so that the time taken does not even tell the token's length.
    token: Option<Output<Sha256>>,
    pub signature: Option<Signature>,
}

impl Access {
    pub fn plan(config: &HttpSourceConfig, key: &Key) -> Result<Self, Problem> {
        let token = config.token.as_ref().map(|it| it.expose().trim());
        if token == Some("") {
            let problem = key.join("token").problem("the token is empty");
            return Err(problem.fix("set it to a long random text"));
        }
        let plan = |it| Signature::plan(it, &key.join("hmac"));
        Ok(Self {
            token: token.map(Sha256::digest),
            signature: config.hmac.as_ref().map(plan).transpose()?,
        })
    }

    pub fn is_open(&self) -> bool {
        self.token.is_none() && self.signature.is_none()
    }

    /// Checks all but the signature, which needs the body.
    pub fn admit(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        // Any web page can make its visitor's browser post to loopback.
        if self.is_open() && headers.contains_key(ORIGIN) {
            let reason = "a request from a web page needs the step to have a `token`";
            return Err(Refusal::new(StatusCode::FORBIDDEN, reason));
        }
        let Some(wanted) = &self.token else {
            return Ok(());
        };
        let given = headers.get(AUTHORIZATION).map(|it| it.as_bytes());
        let given = given.and_then(|it| it.split_at_checked("bearer ".len()));
        let is_valid = given.is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case(b"bearer ")
                && verify_slices_are_equal(&Sha256::digest(token.trim_ascii()), wanted).is_ok()
        });
        is_valid.then_some(()).ok_or_else(|| {
            Refusal::new(
                StatusCode::UNAUTHORIZED,
                "the bearer token is missing or wrong",
            )
            .with_header(WWW_AUTHENTICATE, "Bearer")
        })
    }

    /// Such a header must not reach a child, a sink or a dead letter.
    pub fn is_credential(&self, name: &HeaderName) -> bool {
        [AUTHORIZATION, PROXY_AUTHORIZATION, COOKIE].contains(name)
            || self.signature.as_ref().is_some_and(|it| it.header == name)
    }
}
