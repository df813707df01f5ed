//! Chooses the provider of the host's AWS credentials, and loads them.
//!
//! The library's default chain is not used, because it skips a provider that fails and would then
//! sign as another identity.

use std::{fs, path::Path, sync::Arc, time::Duration};

use reqsign_aws_v4::{
    AssumeRoleWithWebIdentityCredentialProvider, Credential, DefaultCredentialProvider,
    ECSCredentialProvider, EnvCredentialProvider, IMDSv2CredentialProvider,
    ProcessCredentialProvider, ProfileCredentialProvider, SSOCredentialProvider, SharedConfig,
};
use reqsign_core::{Context, ErrorKind, ProvideCredential, ProvideCredentialDyn};
use weir_core::ConnectorError;

/// How long credentials without an expiry are used before they are reloaded.
const RELOAD_FILES: Duration = Duration::from_secs(5);
const RELOAD_OTHERS: Duration = Duration::from_secs(300);

#[derive(Clone, Copy)]
enum Kind {
    Variables,
    Role,
    Profile,
    Sso,
    WebIdentity,
    Process,
    Container,
    /// With what to do if the host is no instance with a role.
    Instance(&'static str),
}

#[derive(Clone)]
pub(super) struct Provider {
    kind: Kind,
    loader: Arc<dyn ProvideCredentialDyn<Credential = Credential>>,
}

impl Provider {
    fn new(kind: Kind, loader: impl ProvideCredential<Credential = Credential>) -> Self {
        let loader = Arc::new(loader);
        Self { kind, loader }
    }

    /// The first provider that has any of its settings, or else the EC2 instance's role.
    pub async fn configured(aws: &Context, fix: &'static str) -> Result<Self, ConnectorError> {
        let is_set = |name: &str| aws.env_var(name).is_some_and(|it| !it.is_empty());
        if is_set("AWS_ACCESS_KEY_ID") || is_set("AWS_SECRET_ACCESS_KEY") {
            return Ok(Self::new(Kind::Variables, EnvCredentialProvider::new()));
        }
        let profile = SharedConfig::new().load(aws).await.map_err(|_| {
            ConnectorError::Transient(
                "the AWS file `config` or `credentials` is malformed".to_owned(),
            )
        })?;
        let name = profile.name();
        if !has_profile(aws, name)? && is_set("AWS_PROFILE") && name != "default" {
            return Err(ConnectorError::Transient(format!(
                "there is no AWS profile `{}`; check `AWS_PROFILE`",
                name.escape_debug()
            )));
        }
        let has = |key: &str| profile.get(key).is_some();
        Ok(if has("role_arn") {
            let chain = DefaultCredentialProvider::builder().no_env();
            let chain = chain.no_web_identity().no_process().no_ecs().no_imds();
            Self::new(Kind::Role, chain.build())
        } else if has("aws_access_key_id") || has("aws_secret_access_key") {
            Self::new(Kind::Profile, ProfileCredentialProvider::new())
        } else if has("sso_session") || has("sso_start_url") || has("sso_account_id") {
            Self::new(Kind::Sso, SSOCredentialProvider::new())
        } else if is_set("AWS_WEB_IDENTITY_TOKEN_FILE") {
            let loader = AssumeRoleWithWebIdentityCredentialProvider::new();
            Self::new(Kind::WebIdentity, loader)
        } else if let Some(command) = profile.get("credential_process") {
            let loader = ProcessCredentialProvider::new().with_command(command);
            Self::new(Kind::Process, loader)
        } else if is_set("AWS_CONTAINER_CREDENTIALS_FULL_URI")
            || is_set("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")
        {
            Self::new(Kind::Container, ECSCredentialProvider::new())
        } else {
            Self::new(Kind::Instance(fix), IMDSv2CredentialProvider::new())
        })
    }

    pub fn reload_interval(&self) -> Duration {
        match self.kind {
            Kind::Profile => RELOAD_FILES,
            _ => RELOAD_OTHERS,
        }
    }

    pub async fn load(&self, aws: &Context) -> Result<Credential, ConnectorError> {
        let is_complete =
            |it: &Credential| !it.access_key_id.is_empty() && !it.secret_access_key.is_empty();
        match self.loader.provide_credential_dyn(aws).await {
            Ok(Some(credential)) if is_complete(&credential) => Ok(credential),
            Ok(_) => Err(self.failure("a part of them is missing")),
            // Only a configuration error is shown. The others may quote a secret from a program or service.
            Err(error) => Err(match error.kind() {
                ErrorKind::ConfigInvalid => self.failure(&error.to_string()),
                ErrorKind::PermissionDenied if !matches!(self.kind, Kind::Instance(_)) => {
                    ConnectorError::LoginRefused(self.failure("access was denied").to_string())
                }
                _ => self.failure("it failed"),
            }),
        }
    }

    /// The error is transient, because a credential service may only be down for a while.
    pub fn failure(&self, cause: &str) -> ConnectorError {
        let origin = match self.kind {
            Kind::Variables => "`AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`",
            Kind::Role => "the profile's `role_arn`",
            Kind::Profile => "the profile's `aws_access_key_id` and `aws_secret_access_key`",
            Kind::Sso => "the profile's SSO session",
            Kind::WebIdentity => "`AWS_WEB_IDENTITY_TOKEN_FILE` and `AWS_ROLE_ARN`",
            Kind::Process => "the profile's `credential_process`",
            Kind::Container => "the container's role",
            Kind::Instance(fix) => {
                let cause = format!("no AWS credentials that can be used were found; {fix}");
                return ConnectorError::Transient(cause);
            }
        };
        ConnectorError::Transient(format!(
            "no AWS credentials came from {origin} ({}); correct that setting, or remove it",
            cause.replace(char::is_control, " ")
        ))
    }
}

/// Reads the files directly, because the library treats a missing profile or an unreadable file as empty.
fn has_profile(aws: &Context, name: &str) -> Result<bool, ConnectorError> {
    let mut is_found = false;
    for (variable, default, section) in [
        (
            "AWS_CONFIG_FILE",
            "~/.aws/config",
            format!("profile {name}"),
        ),
        (
            "AWS_SHARED_CREDENTIALS_FILE",
            "~/.aws/credentials",
            name.to_owned(),
        ),
    ] {
        let path = aws.env_var(variable);
        let path = aws.expand_home_dir(path.as_deref().unwrap_or(default));
        let Some(path) = path.filter(|it| Path::new(it).is_file()) else {
            continue;
        };
        let text = fs::read_to_string(&path).map_err(|it| {
            ConnectorError::Transient(format!("the AWS file `{path}` cannot be read: {it}"))
        })?;
        let mut headings =
            (text.lines()).filter_map(|it| it.trim().strip_prefix('[')?.split_once(']'));
        is_found |= headings.any(|(heading, _)| heading.trim() == section);
    }
    Ok(is_found)
}
