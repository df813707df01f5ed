//! Runs an uploaded version's children offline, on the batches of the live children.
//!
//! They get the clock readings, random numbers and HTTP responses that the live child got. So they
//! send nothing, and differ only where their code does. A batch that arrives while they are busy is
//! skipped, so the live step never waits. A keyed child gets the live state with each call, and the
//! state that it returns is only compared.

use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use weir_core::Child;
use weir_runtime::StartedChild;
use weir_sandbox::{OfflineRun, StateMapping};

use super::{compare::compare, step_set::StepSet};
use crate::{error::ApiError, protocol::Upload, status::ShadowReport};

pub(super) async fn run(
    steps: &StepSet,
    upload: &Upload,
    duration: Duration,
    batches: u64,
) -> Result<ShadowReport, ApiError> {
    let supervisor = steps.find(&upload.step)?;
    let changing = steps.changing.lock().await;
    let version = steps
        .unless_closing(steps.load_upload(upload, &supervisor.file))
        .await??;
    drop(changing);
    let live = supervisor.children().ok_or_else(|| {
        ApiError::conflict(format!(
            "step `{}` is {}, and a shadow needs it running",
            supervisor.name,
            supervisor.state()
        ))
    })?;
    if live.is_empty() {
        let cause = "a shadow compares children, and this step has none; try it with `weir test`";
        return Err(ApiError::conflict(cause.to_owned()));
    }
    if version.manifest.children().count() != live.len() {
        let cause = "a shadow needs as many children as the live step has, in the same order";
        return Err(ApiError::conflict(cause.to_owned()));
    }
    let offline = OfflineRun::new(Default::default());
    let shadows = version
        .start_shadows(&steps.tenant, live.clone(), offline.clone())
        .await?;
    let mappings = live.iter().zip(&shadows).map(state_mapping);
    let mappings = mappings.collect::<Result<Vec<_>, _>>()?;

    let subscriptions = live.iter().enumerate().map(|(index, started)| {
        let mut receiver = started.child.subscribe();
        stream::poll_fn(move |context| receiver.poll_recv(context)).map(move |it| (index, it))
    });
    let mut recorded = stream::select_all(subscriptions);
    let comparing = async move {
        let mut report = ShadowReport::default();
        let compare_all = async {
            while report.batches < batches
                && let Some((index, batch)) = recorded.next().await
            {
                let shadow = &shadows[index];
                let mapped = mappings[index].as_ref().zip(batch.input.keyed());
                let mapped = mapped.map(|(mapping, call)| mapping.apply(call));
                let input = mapped.as_ref().unwrap_or(&batch.input);
                let result = shadow.child.replay(input, batch.recording.clone()).await;
                offline.clear_log();
                compare(&batch, (&live[index], shadow), &result, &mut report);
            }
        };
        timeout(duration, compare_all).await.ok();
        report
    };
    let compared = AbortOnDropHandle::new(steps.tenant.workers.spawn(comparing)).await;
    compared.map_err(|panic| ApiError::unavailable(panic.to_string()))
}

/// `None` for plain children.
fn state_mapping(
    (live, shadow): (&StartedChild, &StartedChild),
) -> Result<Option<StateMapping>, ApiError> {
    let Some((old, new)) = live.child.keyed().zip(shadow.child.keyed()) else {
        return Ok(None);
    };
    let mapping = StateMapping::new(&old.state().fields, old.state().has_timers, new.state());
    mapping.map(Some).map_err(|change| {
        ApiError::conflict(format!(
            "child `{}` {change}, so it cannot run on the live state; a shadow may only add state \
             fields, so run this version as a step of its own",
            shadow.name
        ))
    })
}
