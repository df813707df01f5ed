//! A batch of dead letters in a step with state. A refused record only goes to its sink again, and a
//! message is counted only if its ticket is still open.

use std::collections::HashSet;

use weir_core::{Emitted, RowFailure, ShardId, records::Column};
use weir_formats::dead_letter::DeadLetter;
use weir_state::{Ticket, TicketStatus};

use super::run::BatchRun;
use crate::{dead_letter::RecordTarget, failure::Failure};

const FOREIGN: &str = "it was written for other state, so it may have been counted; redrive it with \
                       that state, or remove its `ticket` to count it here";

pub(super) async fn run(run: &mut BatchRun<'_>, letters: &Column) -> Result<(), String> {
    let (mut tickets, mut seen) = (Vec::new(), HashSet::new());
    for message in 0..letters.rows() {
        // Anything else has failed already, and goes back unchanged.
        let letter = DeadLetter::parse(&letters.value(message).to_bytes()).ok();
        let Some(letter) = letter.filter(|it| it.step == run.config.step) else {
            continue;
        };
        let admitted =
            match &letter.record {
                Some(record) => {
                    RecordTarget::restore(&run.config.targets, record).map(|(leaf, records)| {
                        let origins = Some(vec![message as u32]);
                        run.leaves[leaf].push(Emitted { records, origins });
                        false
                    })
                }
                None => admit(run, message, &letter)?
                    .map_err(str::to_owned)
                    .map(|ticket| match ticket {
                        Admission::Uncounted(ticket) => {
                            tickets.extend(ticket.map(|it| (message, it)));
                            ticket.is_none_or(|it| seen.insert(it))
                        }
                        Admission::Counted => false,
                    }),
            };
        match admitted {
            Ok(true) => {}
            Ok(false) => {
                run.failures.0.remove(&message);
                run.is_skipped[message] = true;
            }
            Err(reason) => run
                .failures
                .0
                .extend([Failure::once(RowFailure::new(message, reason))]),
        }
    }
    run.run_rows().await?;
    tickets.retain(|(message, _)| run.is_open(*message));
    for (_, ticket) in tickets {
        ticket.redeem(run.state.shard(ticket.shard)?);
    }
    Ok(())
}

enum Admission {
    /// A letter from before the step had state has no ticket.
    Uncounted(Option<Ticket>),
    Counted,
}

/// Finds the message's shard. The inner error fails only the message.
fn admit(
    run: &mut BatchRun<'_>,
    message: usize,
    letter: &DeadLetter,
) -> Result<Result<Admission, &'static str>, String> {
    let Ok(ticket) = letter
        .ticket
        .as_deref()
        .map(str::parse::<Ticket>)
        .transpose()
    else {
        return Ok(Err(
            "its `ticket` is damaged; remove it to count the message",
        ));
    };
    let partitions = &run.time.partitions;
    let of_partition = || {
        letter
            .fields
            .get("partition")?
            .as_u64()
            .and_then(|it| ShardId::try_from(it).ok())
    };
    let shard = match (ticket, &partitions[..]) {
        (Some(ticket), _) => Some(ticket.shard),
        (None, [only]) => Some(only.shard),
        (None, _) => of_partition(),
    };
    let Some(index) = partitions.iter().position(|it| Some(it.shard) == shard) else {
        return Ok(Err(FOREIGN));
    };
    run.partitions[message] = index as u32;
    let shard = run.state.shard(partitions[index].shard)?;
    Ok(match ticket.map(|it| it.status(shard)).transpose()? {
        None | Some(TicketStatus::Open) => Ok(Admission::Uncounted(ticket)),
        Some(TicketStatus::Void) => {
            tracing::info!(
                "passed over the dead letter of {}, which is counted or has another",
                letter.position
            );
            Ok(Admission::Counted)
        }
        Some(TicketStatus::Foreign) => Err(FOREIGN),
    })
}
