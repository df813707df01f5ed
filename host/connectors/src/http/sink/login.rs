//! How the sink logs in.

use http::HeaderValue;
use weir_core::{ConnectorError, records::Value};
use weir_manifest::{Key, Problem};

use crate::{
    common::{
        BuildContext,
        net::Server,
        oauth::{TokenCache, TokenService},
    },
    http::{config::HttpSinkConfig, headers::parse_value},
};

pub(super) enum Login {
    /// There is none, or it is in `headers`.
    Other,
    /// The client adds it to each request.
    Basic,
    Bearer(HeaderValue),
    OAuth(Box<(TokenService, TokenCache)>),
}

impl Login {
    pub fn plan(
        config: &HttpSinkConfig,
        server: &Server,
        is_in_headers: bool,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Self, Problem> {
        let is_basic = server.username.is_some() || server.password.is_some();
        match (is_basic, &config.token, &config.oauth, is_in_headers) {
            (false, None, None, _) => Ok(Self::Other),
            (true, None, None, false) => server.user(key).map(|_| Self::Basic),
            (false, Some(token), None, false) => {
                let token = Some(token.expose().trim()).filter(|it| !it.is_empty());
                let header = token.and_then(bearer);
                let problem = key
                    .join("token")
                    .problem("the token is empty, or not one line of text");
                header.map(Self::Bearer).ok_or(problem)
            }
            (false, None, Some(oauth), false) => {
                let service = TokenService::plan(oauth, &key.join("oauth"), context)?;
                Ok(Self::OAuth(Box::new((service, TokenCache::default()))))
            }
            _ => Err(key
                .problem("this sink has two logins")
                .fix("keep one of `token`, `username`, `oauth` and the header `Authorization`")),
        }
    }

    /// The header `Authorization`, unless something else sets it.
    pub async fn header(&self) -> Result<Option<HeaderValue>, ConnectorError> {
        match self {
            Self::Other | Self::Basic => Ok(None),
            Self::Bearer(header) => Ok(Some(header.clone())),
            Self::OAuth(tokens) => Ok(bearer(tokens.1.get(tokens.0.fetch()).await?.expose())),
        }
    }

    /// Forgets the OAuth token of a header that was refused, unless it has been replaced already.
    pub async fn discard(&self, refused: &HeaderValue) {
        if let Self::OAuth(tokens) = self {
            (tokens
                .1
                .discard_if(|it| bearer(it.expose()).as_ref() == Some(refused)))
            .await;
        }
    }

    /// What to do when it is refused.
    pub fn fix(&self) -> &'static str {
        match self {
            Self::Other => "set `token`, `username` or `oauth`, or check `headers`",
            Self::Basic => "check `username` and `password`",
            Self::Bearer(_) => "check `token`",
            Self::OAuth(_) => "check `oauth`, and what its client is allowed",
        }
    }
}

fn bearer(token: &str) -> Option<HeaderValue> {
    parse_value(Value::String(&format!("Bearer {token}"))).ok()
}
