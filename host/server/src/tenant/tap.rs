//! Samples the records that pass through a step, without delaying any batch.

use serde_json::value::RawValue;
use tokio::{sync::broadcast::error::RecvError, time::timeout};
use weir_manifest::suggest;
use weir_sandbox::row_json;

use super::step_supervisor::StepSupervisor;
use crate::{error::ApiError, protocol::TapRequest, status::TappedRecord};

const MAX_BYTES: usize = 1 << 20;

pub(super) async fn run(
    supervisor: &StepSupervisor,
    tap: &TapRequest,
) -> Result<Vec<TappedRecord>, ApiError> {
    check_output(supervisor, tap)?;
    let (mut receiver, mut sample, mut bytes) = (supervisor.stats.tap(), Vec::new(), 0);
    let gather = async {
        while sample.len() < tap.count && bytes < MAX_BYTES {
            let tapped = match receiver.recv().await {
                Ok(tapped) => tapped,
                Err(RecvError::Lagged(_)) => continue,
                Err(RecvError::Closed) => return,
            };
            if tapped.output.is_none() != tap.input
                || tap.from.is_some() && tap.from != tapped.output
            {
                continue;
            }
            for row in (0..tapped.records.rows()).take(tap.count - sample.len()) {
                let json = Some(row_json(&tapped.records, &tapped.fields, row))
                    .filter(|it| it.len() <= MAX_BYTES);
                bytes += json.as_ref().map_or(0, String::len);
                sample.push(TappedRecord {
                    output: tapped.output.clone(),
                    record: json
                        .and_then(|it| RawValue::from_string(it).ok())
                        .unwrap_or_default(),
                });
                if bytes >= MAX_BYTES {
                    return;
                }
            }
        }
    };
    timeout(tap.wait, gather).await.ok();
    Ok(sample)
}

fn check_output(supervisor: &StepSupervisor, tap: &TapRequest) -> Result<(), ApiError> {
    let (Some(from), Some(children)) = (&tap.from, supervisor.children()) else {
        return Ok(());
    };
    let names = children.output_names();
    match names.contains(from) {
        true => Ok(()),
        false => Err(ApiError::not_found(format!(
            "there is no output `{from}`; {}",
            suggest(from, names)
        ))),
    }
}
