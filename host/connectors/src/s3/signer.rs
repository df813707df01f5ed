//! Signs requests.

use std::time::Duration;

use http::request::Parts;
use reqsign_aws_v4::{Credential, RequestSigner};
use reqsign_core::SignRequest;
use weir_core::ConnectorError;
use weir_manifest::{Key, Problem};

use super::config::BucketKeys;
use crate::common::{BuildContext, aws::Credentials};

/// Credentials are reloaded this long before they expire.
const EXPIRY_MARGIN: Duration = Duration::from_secs(120);

const WITHOUT_CREDENTIALS: &str =
    "set `access_key_id` and `secret_access_key`, or `anonymous = true` for a public bucket";

pub(super) struct Signer {
    signing: RequestSigner,
    credentials: Credentials,
}

impl Signer {
    /// `None` for an anonymous client.
    pub fn plan(
        config: &BucketKeys,
        region: &str,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Option<Self>, Problem> {
        let access_key = (
            &config.access_key_id,
            &config.secret_access_key,
            &config.session_token,
        );
        match access_key {
            (None, None, None) if config.anonymous => Ok(None),
            _ if config.anonymous => {
                let problem = key.join("anonymous").problem("there are keys as well");
                Err(problem.fix("keep either `anonymous` or `access_key_id`"))
            }
            _ => Ok(Some(Self {
                signing: RequestSigner::new("s3", region),
                credentials: Credentials::plan(access_key, WITHOUT_CREDENTIALS, key, context)?,
            })),
        }
    }

    pub async fn sign(
        &self,
        parts: &mut Parts,
        credential: &Credential,
    ) -> Result<(), ConnectorError> {
        let context = reqsign_core::Context::new();
        let signed = self
            .signing
            .sign_request(&context, parts, Some(credential), None);
        signed.await.map_err(|_| {
            ConnectorError::Transient(
                "the AWS credentials are malformed, or have expired".to_owned(),
            )
        })
    }

    pub async fn credential(&self) -> Result<Credential, ConnectorError> {
        self.credentials.current(EXPIRY_MARGIN).await
    }

    /// Returns new credentials if they have changed since the server refused `refused`.
    pub async fn replacement(
        &self,
        refused: &Credential,
    ) -> Result<Option<Credential>, ConnectorError> {
        self.credentials.replacement(refused).await
    }
}

#[cfg(test)]
mod tests {
    use weir_core::Folder;
    use weir_manifest::Document;

    use super::*;

    #[test]
    fn a_tenant_cannot_use_the_hosts_credentials() {
        let text =
            "source = { type = 's3', url = 'http://127.0.0.1:1', region = 'r', bucket = 'b' }
                    child.component = 'a.wasm'
                    downstream = [{ type = 'discard' }]";
        let manifest = Document::new("step.toml", text)
            .parse::<crate::Connectors>(&|_| None)
            .unwrap();
        let (folder, connect) = (
            Folder::current_dir(),
            ["127.0.0.1:1".to_owned().try_into().unwrap()],
        );
        let trusted = BuildContext::new("step", &folder, &manifest);
        assert!(trusted.source().is_ok());
        let tenant = BuildContext {
            tenant: Some("acme"),
            connect: Some(&connect),
            ..trusted
        };
        let problem = tenant.source().err().unwrap();
        assert_eq!(
            problem.message,
            "a tenant cannot use the machine's credentials"
        );
    }
}
