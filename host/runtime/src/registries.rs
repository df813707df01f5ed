//! Connects each `[decode]` of a step to its schema registry, before the step is planned.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};
use weir_connectors::{BuildContext, LinkPlan};
use weir_core::{ConnectorError, exponential_backoff};
use weir_manifest::{Decode, Key, Lookup, Manifest, Problem};

/// Returns the context's manifest with its [`Decode::link`]s. If the step `waits`, a registry that
/// is down is tried for `errors.first_connect`.
pub(crate) async fn with_registries(
    context: BuildContext<'_>,
    waits: bool,
) -> Result<Manifest, Problem> {
    let mut linked = context.manifest.clone();
    let patience = match waits {
        true => linked
            .errors
            .first_connect
            .nonzero()
            .unwrap_or(Duration::MAX),
        false => Duration::ZERO,
    };
    link(&mut linked.decode, context, patience).await?;
    for (index, lookup) in linked.lookup.iter_mut().enumerate() {
        let manifest = &lookup.table_manifest(context.manifest);
        let done = link(
            &mut lookup.decode,
            BuildContext {
                manifest,
                ..context
            },
            patience,
        )
        .await;
        done.map_err(|it| it.under(&Lookup::key(index)))?;
    }
    Ok(linked)
}

async fn link(
    decode: &mut Option<Decode>,
    context: BuildContext<'_>,
    patience: Duration,
) -> Result<(), Problem> {
    let Some((decode, plan)) = decode.as_mut().zip(LinkPlan::new(context)?) else {
        return Ok(());
    };
    let mut waits = exponential_backoff(Duration::from_millis(100), Duration::from_secs(5));
    let start = Instant::now();
    loop {
        match plan.link().await {
            Ok(link) => {
                decode.link = Some(Arc::new(link));
                return Ok(());
            }
            Err(ConnectorError::Transient(cause)) if start.elapsed() < patience => {
                let wait = waits.next().unwrap_or_default();
                tracing::warn!("the schema registry: {cause}; trying again in {wait:.1?}");
                sleep(wait).await;
            }
            Err(error) => {
                let mut problem = Key::new("decode")
                    .join("registry")
                    .problem(error.to_string());
                problem.is_refused_login = matches!(error, ConnectorError::LoginRefused(_));
                return Err(problem);
            }
        }
    }
}
