//! Chooses the login from a cluster's manifest keys.

use std::{ffi::CString, sync::Arc};

use rdkafka::ClientConfig;
use weir_manifest::{Key, Problem, Secret, Size};

use super::{
    msk::MskSigner,
    tokens::{Issuer, TokenLogin},
};
use crate::{
    common::{BuildContext, oauth::TokenService},
    kafka::config::{ClusterKeys, Sasl},
};

/// Of all names and values together.
const MAX_EXTENSIONS: Size = Size(4 << 10);

pub(crate) enum Login {
    Password {
        mechanism: &'static str,
        username: String,
        password: Secret,
    },
    Tokens(Arc<TokenLogin>),
}

impl Login {
    /// `None` if the keys have no login.
    pub fn plan(
        keys: &ClusterKeys,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Option<Self>, Problem> {
        let implied = [
            ("oauth", keys.oauth.is_some(), Sasl::OAuthBearer),
            ("aws", keys.aws.is_some(), Sasl::AwsMskIam),
            ("username", keys.username.is_some(), Sasl::Plain),
            ("password", keys.password.is_some(), Sasl::Plain),
        ];
        let mut implied = implied.into_iter().filter(|it| it.1);
        let sasl = keys.sasl.or(implied.clone().next().map(|it| it.2));
        let family = sasl.map(|it| match it {
            Sasl::ScramSha256 | Sasl::ScramSha512 => Sasl::Plain,
            other => other,
        });
        if let Some((name, ..)) = implied.find(|it| Some(it.2) != family) {
            let problem = (key.join(name)).problem(format!("`{name}` is for another login"));
            return Err(problem.fix(
                "keep one of `oauth`, `aws`, and `username` with `password`, and a `sasl` that fits it",
            ));
        }
        if !keys.sasl_extensions.is_empty() && sasl != Some(Sasl::OAuthBearer) {
            let problem = (key.join("sasl_extensions")).problem("this goes with `oauth`");
            return Err(problem.fix("set that, or remove this"));
        }
        let incomplete = |fix| key.problem("the login is incomplete").fix(fix);
        let password = |mechanism| match (keys.username.clone(), keys.password.clone()) {
            (Some(username), Some(password)) => Ok(Some(Self::Password {
                mechanism,
                username,
                password,
            })),
            _ => Err(incomplete("set both `username` and `password`")),
        };
        let issuer = match sasl {
            None => return Ok(None),
            Some(Sasl::Plain) => return password("PLAIN"),
            Some(Sasl::ScramSha256) => return password("SCRAM-SHA-256"),
            Some(Sasl::ScramSha512) => return password("SCRAM-SHA-512"),
            Some(Sasl::OAuthBearer) => {
                let fix = "add `oauth`, with `token_url`, `client_id` and `client_secret`";
                let oauth = keys.oauth.as_ref().ok_or_else(|| incomplete(fix))?;
                let service = TokenService::plan(oauth, &key.join("oauth"), context)?;
                Issuer::OAuth(Box::new(service))
            }
            Some(Sasl::AwsMskIam) => {
                let (aws, brokers) = (keys.aws.clone().unwrap_or_default(), keys.brokers.each());
                let signer = MskSigner::plan(&aws, &brokers, &key.join("aws"), context)?;
                Issuer::Msk(Box::new(signer))
            }
        };
        let is_sasl = |name: &&String| name.contains("sasl.");
        if let Some(name) = keys.properties.keys().find(is_sasl) {
            let problem = (key.join("properties").join(name)).problem(format!(
                "`{name}` cannot be set, because Weir gets the tokens itself"
            ));
            return Err(problem.fix("remove it"));
        }
        let url = keys.oauth.as_ref().map(|it| it.token_url.expose());
        let identity = format!(
            "{url:?}{:?}",
            (&keys.oauth, &keys.aws, &keys.sasl_extensions)
        );
        let extensions = extensions(keys, &key.join("sasl_extensions"))?;
        let tokens = TokenLogin::new(issuer, extensions, identity.into());
        Ok(Some(Self::Tokens(Arc::new(tokens))))
    }

    /// Sets librdkafka's properties, and returns what else each client needs.
    pub fn apply(self, config: &mut ClientConfig) -> Option<Arc<TokenLogin>> {
        match self {
            Self::Password {
                mechanism,
                username,
                password,
            } => {
                config.set("sasl.mechanism", mechanism);
                config.set("sasl.username", username);
                config.set("sasl.password", password.expose());
                None
            }
            Self::Tokens(tokens) => {
                config.set("sasl.mechanism", "OAUTHBEARER");
                Some(tokens)
            }
        }
    }

    /// MSK takes its tokens only over TLS.
    pub fn needs_tls(&self) -> bool {
        matches!(self, Self::Tokens(it) if it.is_msk())
    }
}

/// Names and values by turns, with the characters that RFC 7628 allows.
fn extensions(keys: &ClusterKeys, key: &Key) -> Result<Vec<CString>, Problem> {
    let mut texts = Vec::new();
    for (name, value) in &keys.sasl_extensions {
        let is_name = !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphabetic());
        let is_value = !value.is_empty() && value.bytes().all(|it| (b' '..=b'~').contains(&it));
        if !is_name || name == "auth" || !is_value {
            return Err(
                (key.join(name).problem("this cannot be a SASL extension")).fix(
                    "give it a name of letters other than `auth`, and a value of printable ASCII",
                ),
            );
        }
        texts.extend([name, value].map(|it| CString::new(&**it).expect("it has no NUL")));
    }
    if texts.iter().map(|it| it.count_bytes()).sum::<usize>() > MAX_EXTENSIONS.0 {
        let problem = key.problem(format!("these are larger than {MAX_EXTENSIONS}"));
        return Err(problem.fix("send only those that the brokers ask for"));
    }
    Ok(texts)
}
