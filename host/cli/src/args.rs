//! The arguments that several commands share.

use std::{env, net::SocketAddr, path::PathBuf, sync::Arc};

use clap::Args;
use weir_sandbox::Sandbox;

use crate::output::LogFormat;

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub steps: StepArgs,
    /// Serve Prometheus metrics at this address, such as 127.0.0.1:9420, with no token
    #[arg(long, value_name = "ADDRESS")]
    pub metrics: Option<SocketAddr>,
    #[command(flatten)]
    pub logging: LogArgs,
}

#[derive(Args)]
pub struct LogArgs {
    /// How the log on standard error is written
    #[arg(long, value_enum, default_value_t, env = "WEIR_LOG_FORMAT")]
    pub log_format: LogFormat,
}

#[derive(Args)]
pub struct StepArgs {
    /// Step manifests, or folders of them
    #[arg(default_value = ".", value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Keep checkpoints and keyed state here, so that a step resumes its file, table, bucket or
    /// index where it stopped
    #[arg(long, value_name = "DIR", env = "WEIR_STATE_DIR")]
    pub state: Option<PathBuf>,
    #[command(flatten)]
    pub cache: CacheArgs,
}

#[derive(Args)]
pub struct CacheArgs {
    /// Where compiled children are kept [default: ~/.cache/weir]
    #[arg(long, value_name = "DIR", env = "WEIR_CACHE_DIR")]
    cache: Option<PathBuf>,
}

impl CacheArgs {
    pub fn sandbox(&self, instances: u32) -> anyhow::Result<Arc<Sandbox>> {
        let xdg = env::var_os("XDG_CACHE_HOME").filter(|folder| !folder.is_empty());
        let caches = (xdg.map(PathBuf::from)).or_else(|| Some(env::home_dir()?.join(".cache")));
        let folder = self.cache.clone().or_else(|| Some(caches?.join("weir")));
        Sandbox::new(instances, folder.as_deref()).map(Arc::new)
    }
}
