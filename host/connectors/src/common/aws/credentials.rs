//! A connector's AWS credentials, which are reloaded when they may have changed.

use std::time::Duration;

use reqsign_aws_v4::Credential;
use reqsign_core::{SigningCredential, time::Timestamp};
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};
use weir_core::ConnectorError;
use weir_manifest::{Key, Problem, Secret};

use super::{environment::Environment, provider::Provider};
use crate::common::BuildContext;

const LOAD_TIMEOUT: Duration = Duration::from_secs(60);

/// The manifest keys `access_key_id`, `secret_access_key` and `session_token`.
type AccessKey<'a> = (&'a Option<String>, &'a Option<Secret>, &'a Option<Secret>);

pub(crate) struct Credentials {
    origin: Origin,
    /// What to do if the host has no credentials.
    fix: &'static str,
}

enum Origin {
    Manifest(Credential),
    Environment(reqsign_core::Context, Mutex<Option<Cached>>),
}

struct Cached {
    /// The provider that first gave credentials. It is kept, because another would be another identity.
    provider: Provider,
    credential: Credential,
    loaded_at: Instant,
}

impl Credentials {
    /// Without an access key they are the host's. `fix` says what to do if those cannot be had.
    pub fn plan(
        access_key: AccessKey<'_>,
        fix: &'static str,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Self, Problem> {
        let origin = match access_key {
            (Some(id), Some(secret), token) if !id.is_empty() && !secret.expose().is_empty() => {
                let token = token.as_ref().map(|it| it.expose().to_owned());
                Origin::Manifest(Credential {
                    access_key_id: id.clone(),
                    secret_access_key: secret.expose().to_owned(),
                    session_token: token.filter(|it| !it.is_empty()),
                    expires_in: None,
                })
            }
            (None, None, None) => {
                let environment = Environment::of(context).ok_or_else(|| {
                    key.problem("a tenant cannot use the machine's credentials")
                        .fix(fix)
                })?;
                Origin::Environment(environment.with_http(key, context)?, Mutex::default())
            }
            _ => {
                let problem = key.problem("a part of the credentials is missing or empty");
                return Err(problem.fix("set both `access_key_id` and `secret_access_key`"));
            }
        };
        Ok(Self { origin, fix })
    }

    /// Reloads credentials that expire within `margin`. The new ones may do so too.
    pub async fn current(&self, margin: Duration) -> Result<Credential, ConnectorError> {
        self.load_unless(|it| {
            let may_be_rotated = it.credential.expires_in.is_none()
                && it.loaded_at.elapsed() >= it.provider.reload_interval();
            it.credential.is_valid_at(Timestamp::now() + margin) && !may_be_rotated
        })
        .await
    }

    /// Returns new credentials if they have changed since the server refused `refused`.
    pub async fn replacement(
        &self,
        refused: &Credential,
    ) -> Result<Option<Credential>, ConnectorError> {
        let differs = |it: &Credential| {
            it.access_key_id != refused.access_key_id
                || it.secret_access_key != refused.secret_access_key
                || it.session_token != refused.session_token
        };
        let current = self.load_unless(|it| differs(&it.credential)).await?;
        Ok(Some(current).filter(differs))
    }

    /// Returns the cached credentials if `is_current` accepts them, and otherwise loads them.
    async fn load_unless(
        &self,
        is_current: impl Fn(&Cached) -> bool,
    ) -> Result<Credential, ConnectorError> {
        let (aws, mut cached) = match &self.origin {
            Origin::Manifest(credential) => return Ok(credential.clone()),
            Origin::Environment(aws, cached) => (aws, cached.lock().await),
        };
        let provider = match &*cached {
            Some(cached) if is_current(cached) => return Ok(cached.credential.clone()),
            Some(cached) => cached.provider.clone(),
            None => Provider::configured(aws, self.fix).await?,
        };
        let credential = timeout(LOAD_TIMEOUT, provider.load(aws)).await;
        let credential = credential.map_err(|_| provider.failure("it did not answer"))??;
        *cached = Some(Cached {
            provider,
            credential: credential.clone(),
            loaded_at: Instant::now(),
        });
        Ok(credential)
    }
}
