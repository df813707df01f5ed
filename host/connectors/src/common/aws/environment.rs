//! The host's AWS environment: its variables, its files and its credential services.

use std::time::Duration;

use futures::FutureExt;
use reqsign_aws_v4::SharedConfig;
use reqsign_core::{CommandExecute, CommandOutput, Error, FileRead, OsEnv};
use reqsign_http_send_reqwest::ReqwestHttpSend;
use weir_manifest::{Key, Problem, Tls};

use crate::common::{BuildContext, http, net::SETUP_TIMEOUT, tls};

/// Short, because outside AWS the instance metadata address may never answer.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Environment(reqsign_core::Context);

#[derive(Default)]
pub(crate) struct EnvironmentDefaults {
    pub region: Option<String>,
    pub url: Option<String>,
}

impl Environment {
    /// `None` for a tenant, which must not use the host's identity.
    pub fn of(context: BuildContext<'_>) -> Option<Self> {
        let aws = reqsign_core::Context::new()
            .with_env(OsEnv)
            .with_file_read(LocalAccess);
        (!context.is_tenant()).then(|| Self(aws.with_command_execute(LocalAccess)))
    }

    pub fn defaults(&self, key: &Key) -> Result<EnvironmentDefaults, Problem> {
        let profile = SharedConfig::new().load(&self.0).now_or_never();
        let profile = profile.and_then(Result::ok).ok_or_else(|| {
            key.problem("the AWS files `config` and `credentials` cannot be read")
                .fix("correct them, or set `region`, and for S3 also `url`")
        })?;
        let non_empty = |text: Option<String>| text.filter(|it| !it.is_empty());
        let url = non_empty(self.0.env_var("AWS_ENDPOINT_URL_S3"));
        Ok(EnvironmentDefaults {
            region: non_empty(profile.region().map(str::to_owned)),
            url: url.or(non_empty(profile.endpoint_url().map(str::to_owned))),
        })
    }

    /// Adds the HTTP client that credential services are called with.
    pub fn with_http(
        self,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<reqsign_core::Context, Problem> {
        // Missing root certificates are no error, because the credentials may be in a file.
        let tls = tls::Client::plan(&Tls::default(), "amazonaws.com", context.folder, key).ok();
        let client = http::client(tls.as_ref()).connect_timeout(CONNECT_TIMEOUT);
        let client = client.timeout(SETUP_TIMEOUT).build();
        let client = client.map_err(|error| key.problem(error.to_string()))?;
        Ok(self.0.with_http_send(ReqwestHttpSend::new(client)))
    }
}

#[derive(Debug)]
struct LocalAccess;

impl FileRead for LocalAccess {
    /// Reads synchronously, so that planning can call it without a runtime.
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        std::fs::read(path).map_err(|it| Error::unexpected("cannot read a file").with_source(it))
    }
}

impl CommandExecute for LocalAccess {
    async fn command_execute(
        &self,
        program: &str,
        args: &[&str],
    ) -> reqsign_core::Result<CommandOutput> {
        let mut command = tokio::process::Command::new(program);
        // Standard input may be another step's source.
        command
            .args(args)
            .stdin(std::process::Stdio::null())
            .kill_on_drop(true);
        let output = command.output().await;
        let output = output
            .map_err(|it| Error::unexpected("cannot run `credential_process`").with_source(it))?;
        Ok(CommandOutput {
            status: output.status.code().unwrap_or(-1),
            stdout: output.stdout,
            stderr: output.stderr,
        })
    }
}
