//! `weir bench`: one child's speed and memory, on one core.

use std::{
    borrow::Cow,
    fs::File,
    io::{BufWriter, Write},
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use weir_core::{CallKind, EventKind, KeyedCall, KeyedEvent, records::Records};
use weir_manifest::Size;
use weir_sandbox::CallInput;

use crate::{
    case::{CaseInput, TestCase},
    runner::ChildUnderTest,
};

const MAX_BATCH_SIZE: Size = Size::mebibytes(1024);

pub struct Bench {
    /// The case's rows are repeated to make this many.
    pub rows: usize,
    pub duration: Duration,
    pub profile: Option<PathBuf>,
}

impl Bench {
    /// Returns the report.
    pub async fn run(&self, under_test: &ChildUnderTest, case: &TestCase) -> Result<String> {
        let (setup, input) = case.prepare(under_test)?;
        let name = under_test.config.name();
        let failed = |cause: String| {
            anyhow!(
                "on `{}`, child `{name}` {cause}; choose another with `--case`",
                case.path.display()
            )
        };
        let (child, offline) = under_test.start(&setup).await?;
        let child = child.map_err(failed)?;
        let batch = match input {
            CaseInput::Batch(rows) => {
                self.check_size(&rows)?;
                let order: Vec<u32> = (0..rows.rows() as u32).cycle().take(self.rows).collect();
                CallInput::Batch(Cow::Owned(rows.take(&order)))
            }
            CaseInput::Keyed(keyed) => {
                // The host's first call has the case's rows, with their keys, windows and state.
                let mut calls = child.subscribe();
                let (result, _) = keyed.run(&child, &setup.fields).await?;
                result.failure.map_or(Ok(()), |cause| Err(failed(cause)))?;
                let first = calls.try_recv().ok();
                let call = first.as_ref().and_then(|it| it.input.keyed());
                let call = call.filter(|it| it.rows.rows() > 0);
                let call = call.ok_or_else(|| failed("gets no rows".to_owned()))?;
                self.check_size(&call.rows)?;
                CallInput::Keyed(Cow::Owned(repeat_rows(call, self.rows)))
            }
        };
        let rows = batch.rows().rows();
        let run = async || {
            let started = Instant::now();
            let returned = child.call(&batch, CallKind::Live).await;
            let returned = returned.map_err(|failure| failed(failure.to_string()))?;
            anyhow::Ok((started.elapsed(), returned.outcome))
        };
        // A warm-up batch, which takes the page faults that later batches avoid.
        let (_, outcome) = run().await?;
        if let Some(refusal) = outcome.refused.first().filter(|_| batch.keyed().is_some()) {
            let cause = format!("refused an event, which ends its call: {}", refusal.reason);
            return Err(failed(cause));
        }
        if self.profile.is_some() {
            under_test.compiled.start_profile(&offline, &name)?;
        }
        let (mut times, mut total) = (Vec::new(), Duration::ZERO);
        while times.is_empty() || total < self.duration {
            let (time, _) = run().await?;
            times.push(time);
            total += time;
        }
        times.sort();

        let emitted: usize = outcome.outputs.iter().map(|it| it.records.rows()).sum();
        let percentile = |percent: usize| times[(times.len() * percent).div_ceil(100) - 1];
        let mut report = format!(
            "child `{name}`, {} batches of {} rows from `{}`, one at a time\n  \
             each batch        emits {emitted} records, refuses {} rows\n  \
             records a second  {:.0}\n  \
             time per batch    {:.2?} (median), {:.2?} (99th percentile)\n  \
             peak memory       {} of {}\n",
            times.len(),
            rows,
            case.path.display(),
            outcome.refused.len(),
            (times.len() * rows) as f64 / total.as_secs_f64(),
            percentile(50),
            percentile(99),
            Size(offline.peak_memory()),
            under_test.config.memory,
        );
        if let Some(path) = &self.profile {
            let write = || {
                let mut file = BufWriter::new(File::create(path)?);
                offline.finish_profile(&mut file)?;
                anyhow::Ok(file.flush()?)
            };
            write().with_context(|| format!("cannot write `{}`", path.display()))?;
            report += &format!(
                "  profile           `{}`; open it at https://profiler.firefox.com\n",
                path.display()
            );
        }
        Ok(report)
    }

    fn check_size(&self, case_rows: &Records) -> Result<()> {
        let bytes = (case_rows.bytes() / case_rows.rows() + 1).saturating_mul(self.rows);
        ensure!(
            bytes <= MAX_BATCH_SIZE.0,
            "a batch would be larger than {MAX_BATCH_SIZE}; lower `--rows`"
        );
        Ok(())
    }
}

/// Repeats each row in its place, to make at least `rows`. Cycling through them would turn time back.
fn repeat_rows(call: &KeyedCall, rows: usize) -> KeyedCall {
    let (given, rows) = (call.rows.rows(), rows.max(call.rows.rows()));
    let copies = |row: usize| (row * rows / given) as u32..((row + 1) * rows / given) as u32;
    let events = call.events.iter().flat_map(|&event| {
        let operands = match event.kind {
            EventKind::Row => copies(event.operand as usize),
            _ => event.operand..event.operand + 1,
        };
        operands.map(move |operand| KeyedEvent { operand, ..event })
    });
    let order = (0..given).flat_map(|row| copies(row).map(move |_| row as u32));
    KeyedCall {
        rows: call.rows.take(&Vec::from_iter(order)),
        events: events.collect(),
        ..call.clone()
    }
}
