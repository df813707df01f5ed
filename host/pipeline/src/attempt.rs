//! Runs one child on one batch, trying again what it asks to have tried again.

use std::time::Duration;

use tokio::time::sleep;
use weir_manifest::Errors;

use crate::{Child, ChildFailure, Emitted, Outcome, Refusal, fault::doubling, records::Records};

const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

/// Every refusal in the outcome is final.
pub(crate) async fn attempt(
    child: &dyn Child,
    input: &Records,
    errors: &Errors,
) -> Result<Outcome, ChildFailure> {
    let mut parts: Vec<Vec<Emitted>> = vec![Vec::new(); child.outputs().len()];
    let mut whole = Outcome::default();
    // `None` stands for every row, which spares the usual single attempt a copy.
    let mut pending: Option<Vec<u32>> = None;
    let mut waits = doubling(errors.backoff.0, LONGEST_BACKOFF);
    for attempt in 1..=errors.attempts.0 {
        let subset = pending.as_deref().map(|rows| input.take(rows));
        let outcome = transform(child, subset.as_ref().unwrap_or(input)).await?;
        for (parts, emitted) in parts.iter_mut().zip(outcome.outputs) {
            parts.push(match &pending {
                Some(rows) => emitted.traced(Some(rows)),
                None => emitted,
            });
        }
        whole.stop = whole.stop.or(outcome.stop);

        let mut again = Vec::new();
        for mut refusal in outcome.refused {
            if let Some(rows) = &pending {
                refusal.row = rows[refusal.row as usize];
            }
            if refusal.retry && attempt < errors.attempts.0 {
                again.push(refusal);
                continue;
            }
            if attempt > 1 {
                refusal.reason = format!("{} (after {attempt} attempts)", refusal.reason);
            }
            whole.refused.push(refusal);
        }
        let Some(first) = again.first() else { break };
        let wait = waits.next().unwrap_or(LONGEST_BACKOFF);
        tracing::warn!(
            "trying {} rows again in {wait:.1?}: {}",
            again.len(),
            first.reason
        );
        sleep(wait).await;
        let mut rows: Vec<u32> = again.iter().map(|refusal| refusal.row).collect();
        rows.sort_unstable();
        pending = Some(rows);
    }
    whole.outputs = parts.into_iter().map(merge).collect();
    Ok(whole)
}

/// A retry of the batch is a retry of each of its rows.
async fn transform(child: &dyn Child, input: &Records) -> Result<Outcome, ChildFailure> {
    match child.transform(input).await {
        Err(ChildFailure::Retry(reason)) => Ok(Outcome {
            refused: (0..input.rows() as u32)
                .map(|row| Refusal {
                    row,
                    retry: true,
                    reason: reason.clone(),
                })
                .collect(),
            ..Outcome::default()
        }),
        result => result,
    }
}

/// Joins the records of several attempts, in the order of the rows they came from.
fn merge(mut parts: Vec<Emitted>) -> Emitted {
    parts.retain(|part| part.records.rows() > 0);
    if parts.len() <= 1 {
        return parts.pop().unwrap_or_default();
    }
    let records = Records::concat(parts.iter().map(|part| &part.records));
    let origins: Option<Vec<Vec<u32>>> = parts.into_iter().map(|part| part.origins).collect();
    let Some(mut origins) = origins.map(|origins| origins.concat()) else {
        return Emitted {
            records,
            origins: None,
        };
    };
    let mut order: Vec<u32> = (0..origins.len() as u32).collect();
    order.sort_by_key(|&index| origins[index as usize]);
    origins.sort_unstable();
    Emitted {
        records: records.take(&order),
        origins: Some(origins),
    }
}
