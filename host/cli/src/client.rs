//! Calls the admin API of a `weir serve`.

use std::{env, error::Error, iter, path::PathBuf, time::Duration};

use anyhow::{Context, anyhow, bail};
use clap::Args;
use reqwest::{Certificate, Method, RequestBuilder, Response, StatusCode, Url};
use serde::de::DeserializeOwned;
use weir_manifest::suggest;
use weir_server::status::{ErrorResponse, Status};

use crate::{exit::UsageError, output::sanitize};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct RemoteArgs {
    /// The host's admin API
    #[arg(long, env = "WEIR_URL", default_value = "http://127.0.0.1:7420")]
    url: Url,
    /// A tenant's token, or the admin token [default: $WEIR_ADMIN_TOKEN]
    #[arg(long, env = "WEIR_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// The PEM file of the only certificate authority to trust
    #[arg(long, value_name = "FILE", env = "WEIR_CA")]
    ca: Option<PathBuf>,
    /// The tenant, if the token has access to several
    #[arg(long, env = "WEIR_TENANT")]
    tenant: Option<String>,
}

pub struct Client {
    http: reqwest::Client,
    url: Url,
    token: String,
    pub tenant: Option<String>,
}

/// A tenant, and one of its steps unless `step` is empty.
pub struct ApiPath {
    pub tenant: String,
    pub step: String,
}

impl RemoteArgs {
    pub fn connect(self) -> Result<Client, UsageError> {
        let token = (self.token.or_else(|| env::var("WEIR_ADMIN_TOKEN").ok()))
            .context("there is no token; set `WEIR_TOKEN`, or give `--token`")?;
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        provider.install_default().ok();
        let http = reqwest::Client::builder()
            .no_proxy()
            .connect_timeout(CONNECT_TIMEOUT);
        let http = match (&self.ca, self.url.scheme()) {
            (_, "http") => http.tls_certs_only([]),
            (None, "https") => http,
            (Some(ca), "https") => {
                let read = || anyhow::Ok(Certificate::from_pem_bundle(&std::fs::read(ca)?)?);
                http.tls_certs_only(
                    read().with_context(|| format!("cannot read `{}`", ca.display()))?,
                )
            }
            _ => return Err(anyhow!("`--url` must start with `http://` or `https://`").into()),
        };
        Ok(Client {
            http: http.build().map_err(anyhow::Error::from)?,
            url: self.url,
            token: token.trim().to_owned(),
            tenant: self.tenant,
        })
    }
}

impl Client {
    /// `route` is appended to the path of `target`, unless it is empty.
    pub fn request(&self, method: Method, target: &ApiPath, route: &str) -> RequestBuilder {
        let mut path = vec!["tenants", &target.tenant];
        if !target.step.is_empty() {
            path.extend(["steps", &target.step]);
        }
        path.extend(route.split_terminator('/'));
        self.request_to(method, &path)
    }

    fn request_to(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(path);
        }
        self.http.request(method, url).bearer_auth(&self.token)
    }

    pub async fn call<T: DeserializeOwned>(&self, request: RequestBuilder) -> anyhow::Result<T> {
        let response = self.send(request).await?;
        let status = response.status();
        let body = response.bytes().await.map_err(|it| self.unreachable(&it))?;
        serde_json::from_slice(if body.is_empty() { b"null" } else { &body })
            .map_err(|_| not_weir(status))
    }

    fn unreachable(&self, error: &reqwest::Error) -> anyhow::Error {
        let cause = iter::successors(Some(error as &dyn Error), |it| (*it).source()).last();
        anyhow!(
            "cannot reach the host at {} ({}); check that `weir serve` runs, and `--url` and `--ca`",
            self.url.origin().ascii_serialization(),
            cause.map(ToString::to_string).unwrap_or_default()
        )
    }

    /// Returns a successful response, whose body is still to be read.
    pub async fn send(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        let response = request.send().await.map_err(|it| self.unreachable(&it))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = response.bytes().await.map_err(|it| self.unreachable(&it))?;
        let ErrorResponse { error } =
            serde_json::from_slice(&body).map_err(|_| not_weir(status))?;
        let error = error
            .trim_start_matches("error: ")
            .lines()
            .map(sanitize)
            .collect::<Vec<_>>()
            .join("\n");
        match status.as_u16() {
            401 => Err(UsageError::from(anyhow!("the host does not know this token")).into()),
            400 | 403 | 404 | 413 | 422 => Err(UsageError::from(anyhow!(error)).into()),
            _ => bail!(error),
        }
    }

    pub async fn status(&self) -> anyhow::Result<Status> {
        match &self.tenant {
            Some(tenant) => {
                self.call(self.request_to(Method::GET, &["tenants", tenant]))
                    .await
            }
            None => self.call(self.request_to(Method::GET, &["status"])).await,
        }
    }

    /// Resolves `name`: `TENANT/STEP`, a step name that only one tenant has, or empty for the
    /// tenant itself. With `may_be_new`, the tenant is never inferred from the step's name.
    pub async fn find(&self, name: &str, may_be_new: bool) -> anyhow::Result<ApiPath> {
        let target = |tenant: &str, step: &str| ApiPath {
            tenant: tenant.to_owned(),
            step: step.to_owned(),
        };
        match (name.split_once('/'), &self.tenant) {
            (Some((tenant, step)), _) => return Ok(target(tenant, step)),
            (None, Some(tenant)) => return Ok(target(tenant, name)),
            (None, None) => {}
        }
        let Status { tenants, steps, .. } = self.status().await?;
        let owners: Vec<&String> = steps
            .iter()
            .filter(|it| it.name == name)
            .map(|it| &it.tenant)
            .collect();
        let cause = match (&tenants[..], &owners[..]) {
            ([only], _) => return Ok(target(&only.name, name)),
            _ if may_be_new || name.is_empty() => {
                format!(
                    "which tenant? Give `--tenant`, and {}",
                    suggest("", tenants.iter().map(|it| &it.name))
                )
            }
            (_, [owner]) => return Ok(target(owner, name)),
            (_, []) => format!(
                "there is no step `{name}`; {}",
                suggest(name, steps.iter().map(|it| &it.name))
            ),
            (_, [one, ..]) => {
                format!("several tenants have a step `{name}`; write `{one}/{name}` or the like")
            }
        };
        Err(UsageError::from(anyhow!(sanitize(&cause))).into())
    }
}

fn not_weir(status: StatusCode) -> anyhow::Error {
    anyhow!("the answer ({status}) is not one of Weir's; check `--url`")
}
