//! Checks the HMAC signature of a request.

use std::time::SystemTime;

use aws_lc_rs::{constant_time::verify_slices_are_equal, hmac};
use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use http::{HeaderMap, HeaderName, StatusCode};
use weir_manifest::{Key, Problem};

use super::answer::Refusal;
use crate::http::{
    config::{Hmac, HmacAlgorithm, HmacScheme},
    headers::parse_name,
};

/// How far a signed time may be from the clock, which limits replays.
const TOLERANCE_SECONDS: u64 = 300;

pub(super) struct Signature {
    key: hmac::Key,
    scheme: HmacScheme,
    pub header: HeaderName,
}

/// What a request's headers say about its signature.
pub(super) struct Claim {
    /// What was signed before the body.
    prefix: String,
    /// A sender that is changing its secret sends one for each.
    tags: Vec<Vec<u8>>,
}

impl Signature {
    pub fn plan(config: &Hmac, key: &Key) -> Result<Self, Problem> {
        let text = config.secret.expose();
        let (secret, header) = match config.scheme {
            HmacScheme::Body => (Some(text.into()), "x-hub-signature-256"),
            HmacScheme::Stripe => (Some(text.into()), "stripe-signature"),
            HmacScheme::StandardWebhooks => (
                base64(text.trim().trim_start_matches("whsec_")),
                "webhook-signature",
            ),
        };
        let secret: Vec<u8> = secret
            .filter(|it: &Vec<u8>| !it.is_empty())
            .ok_or_else(|| {
                (key.join("secret")
                    .problem("the secret is empty, or not of this `scheme`"))
                .fix("copy it from the sender's settings")
            })?;
        let algorithm = match config.algorithm {
            HmacAlgorithm::Sha1 => hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY,
            HmacAlgorithm::Sha256 => hmac::HMAC_SHA256,
            HmacAlgorithm::Sha512 => hmac::HMAC_SHA512,
        };
        Ok(Self {
            key: hmac::Key::new(algorithm, &secret),
            scheme: config.scheme,
            header: parse_name(
                config.header.as_deref().unwrap_or(header),
                &key.join("header"),
            )?,
        })
    }

    /// Refuses what it can before the body is read.
    pub fn claim(&self, headers: &HeaderMap) -> Result<Claim, Refusal> {
        let header = |name: &str| {
            let text = headers.get(name).and_then(|it| it.to_str().ok());
            text.ok_or_else(|| unsigned(format!("the header `{name}` is missing")))
        };
        let text = header(self.header.as_str())?;
        Ok(match self.scheme {
            HmacScheme::Body => {
                let mut prefixes = ["sha1=", "sha256=", "sha512="].into_iter();
                let tag = prefixes
                    .find_map(|it| text.strip_prefix(it))
                    .unwrap_or(text);
                Claim {
                    prefix: String::new(),
                    tags: hex::decode(tag).into_iter().chain(base64(tag)).collect(),
                }
            }
            HmacScheme::StandardWebhooks => {
                let (id, time) = (header("webhook-id")?, header("webhook-timestamp")?);
                let tags = text.split(' ').filter_map(|it| it.strip_prefix("v1,"));
                Claim {
                    prefix: format!("{id}.{}.", recent(time)?),
                    tags: tags.filter_map(base64).collect(),
                }
            }
            HmacScheme::Stripe => {
                let named = |name| {
                    text.split(',')
                        .filter_map(move |it| it.trim().strip_prefix(name))
                };
                Claim {
                    prefix: format!("{}.", recent(named("t=").next().unwrap_or_default())?),
                    tags: named("v1=").filter_map(|it| hex::decode(it).ok()).collect(),
                }
            }
        })
    }

    /// `body` is as it was sent, before any gzip is undone.
    pub fn verify(&self, claim: &Claim, body: &[u8]) -> Result<(), Refusal> {
        let mut context = hmac::Context::with_key(&self.key);
        context.update(claim.prefix.as_bytes());
        context.update(body);
        let wanted = context.sign();
        let is_right = |tag: &Vec<u8>| verify_slices_are_equal(tag, wanted.as_ref()).is_ok();
        match claim.tags.iter().any(is_right) {
            true => Ok(()),
            false => Err(unsigned(format!(
                "the signature in `{}` is wrong",
                self.header
            ))),
        }
    }
}

fn base64(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD_NO_PAD
        .decode(text.trim_end_matches('='))
        .ok()
}

fn recent(time: &str) -> Result<&str, Refusal> {
    let now = SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs();
    match time.parse() {
        Ok(seconds) if now.abs_diff(seconds) <= TOLERANCE_SECONDS => Ok(time),
        _ => Err(unsigned(format!(
            "the signature's time is not within {TOLERANCE_SECONDS} seconds of now"
        ))),
    }
}

fn unsigned(reason: String) -> Refusal {
    Refusal::new(StatusCode::UNAUTHORIZED, reason)
}
