//! Asks a source's server for its fields.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use weir_core::{ConnectorError, DiscoveryError, Source};
use weir_manifest::{Key, Manifest, Problem};

use super::StepFactory;
use crate::reconnect::{Backoff, backoff};

/// The step's own source, with its descriptor complete.
pub(super) async fn discover_source(
    manifest: &Manifest,
    factory: &dyn StepFactory,
) -> Result<Box<dyn Source>, Problem> {
    let mut source = factory.source()?;
    let mut discovery = Discovery::new(manifest, factory);
    while let Err(error) = source.discover_fields().await {
        discovery.failed("source", error).await?;
    }
    Ok(source)
}

/// Decides whether to ask a server again.
pub(crate) struct Discovery {
    start: Instant,
    timeout: Duration,
    waits: Backoff,
}

impl Discovery {
    pub fn new(manifest: &Manifest, factory: &dyn StepFactory) -> Self {
        Self {
            start: Instant::now(),
            timeout: match factory.waits_for_source() {
                true => (manifest.errors.first_connect.nonzero()).unwrap_or(Duration::MAX),
                false => Duration::ZERO,
            },
            waits: backoff(),
        }
    }

    /// Waits for the next attempt, or returns the reason to give up. A refused login is not
    /// retried, because that could lock the account.
    pub async fn failed(&mut self, name: &str, error: DiscoveryError) -> Result<(), Problem> {
        match error {
            DiscoveryError::Manifest(problem) => Err(problem),
            DiscoveryError::Connector(ConnectorError::Transient(cause))
                if self.start.elapsed() < self.timeout =>
            {
                let wait = self.waits.next().unwrap_or_default();
                tracing::warn!("{name}: {cause}; trying again in {wait:.1?}");
                sleep(wait).await;
                Ok(())
            }
            DiscoveryError::Connector(error) => {
                let mut problem = Key::new("source").problem(error.to_string());
                problem.is_refused_login = matches!(error, ConnectorError::LoginRefused(_));
                Err(problem)
            }
        }
    }
}
