//! Formats the admin API's responses for people to read.

use std::{fmt::Display, io::Write};

use jiff::Timestamp;
use tabwriter::TabWriter;
use weir_manifest::Size;
use weir_server::status::{
    KeyedState, Landlock, Restore, ShadowReport, Status, StepState, StepStatus, TenantState,
    TenantStatus,
};

use super::log_line::sanitize;

const MAX_ERROR_CHARS: usize = 80;

pub fn overview(Status { tenants, steps, .. }: &Status) -> String {
    let mut rows = vec![row(&[
        &"STEP",
        &"STATE",
        &"PROCESSED",
        &"FAILED",
        &"RATE",
        &"IN FLIGHT",
        &"LAG",
        &"CPU",
        &"MEMORY",
        &"LAST ERROR",
    ])];
    rows.extend(steps.iter().map(|it| {
        row(&[
            &format!("{}/{}", it.tenant, it.name),
            &state(it),
            &it.processed,
            &it.failed,
            &format!("{:.0}/s", it.rate),
            &it.in_flight,
            &lag(it),
            &format!("{:.1}s", it.cpu_seconds),
            &size(it.memory_bytes),
            &error_cell(it.last_error.as_deref(), it.last_error_at),
        ])
    }));
    let mut usage = vec![row(&[
        &"TENANT",
        &"STEPS",
        &"SHARE",
        &"CPU",
        &"MEMORY",
        &"DISK",
        &"LAST ERROR",
    ])];
    usage.extend(tenants.iter().map(|it| {
        row(&[
            &tenant_name(it),
            &format!("{} of {}", it.steps, it.steps_limit),
            &it.cpu_share,
            &format!("{:.1}s", it.cpu_seconds),
            &format!(
                "{} of {}",
                size(it.memory_bytes),
                size(it.memory_limit_bytes)
            ),
            &format!("{} of {}", size(it.disk_bytes), size(it.disk_limit_bytes)),
            &error_cell(it.last_error.as_deref(), it.last_error_at),
        ])
    }));
    let notes: String = (steps.iter().flat_map(step_notes))
        .chain(tenants.iter().flat_map(tenant_notes))
        .map(|it| sanitize(&it) + "\n")
        .collect();
    let gap = if notes.is_empty() { "" } else { "\n" };
    format!("{}\n{}{gap}{notes}", aligned(rows), aligned(usage))
}

fn lag(step: &StepStatus) -> String {
    step.lag_bytes
        .map_or_else(|| or_dash(step.lag), |it| size(it).to_string())
}

fn state(step: &StepStatus) -> String {
    format!(
        "{}{}",
        step.state,
        if step.halted { " (halted)" } else { "" }
    )
}

fn tenant_name(tenant: &TenantStatus) -> String {
    match tenant.state {
        TenantState::Up => tenant.name.clone(),
        state => format!("{} ({})", tenant.name, state.to_string().replace('_', " ")),
    }
}

/// Problems that need an operator's attention, and that do not fit in a table cell.
fn step_notes(step: &StepStatus) -> impl Iterator<Item = String> {
    let is_stuck = matches!(step.state, StepState::Stalled | StepState::Failed);
    let reason = step.reason.as_ref().filter(|_| is_stuck);
    let notes = [
        reason.map(|reason| format!("{}: {reason}", step.state)),
        (step.gaps > 0).then(|| format!("its source lost messages: {}", gaps(step))),
        (step.keyed_state.as_ref().and_then(|it| it.restore.as_ref()))
            .map(|it| format!("its state is being restored: {}", restore(it))),
    ];
    (notes.into_iter().flatten())
        .map(|note| format!("step `{}/{}`: {note}", step.tenant, step.name))
}

fn tenant_notes(tenant: &TenantStatus) -> impl Iterator<Item = String> {
    let landlock = tenant.landlock.filter(|it| *it != Landlock::Enforced);
    let notes = [
        tenant.reason.clone(),
        landlock.map(|it| format!("Landlock is {it}")),
    ];
    (notes.into_iter().flatten()).map(|note| format!("tenant `{}`: {note}", tenant.name))
}

fn gaps(step: &StepStatus) -> String {
    format!("gaps {}, missed {}", step.gaps, step.missed)
}

fn restore(it: &Restore) -> String {
    let (done, all) = (it.done, it.done + it.remaining);
    format!(
        "{done} of about {all} changes, partitions {}",
        it.partitions
    )
}

fn keyed_state(it: &KeyedState) -> Vec<String> {
    let watermark = it.watermark.zip(it.watermark_lag_seconds);
    let watermark = watermark.map(|(time, lag)| format!("{time:.3}, lag {lag:.1}s"));
    let mut rows = vec![
        row(&[
            &"keyed state",
            &format!("keys {}, {}", it.keys, size(it.bytes)),
        ]),
        row(&[&"watermark", &or_dash(watermark)]),
        row(&[
            &"rows",
            &format!("late {}, duplicate {}", it.late, it.duplicates),
        ]),
    ];
    rows.extend(
        it.restore
            .iter()
            .map(|it| row(&[&"restoring", &restore(it)])),
    );
    rows
}

pub fn step(it: &StepStatus) -> String {
    let time = |time: Option<Timestamp>| or_dash(time.map(|it| format!("{it:.3}")));
    let reason = it.reason.as_ref().map(|reason| format!(": {reason}"));
    let mut rows = vec![
        row(&[&"step", &format!("{}/{}", it.tenant, it.name)]),
        row(&[
            &"state",
            &format!("{}{}", it.state, reason.unwrap_or_default()),
        ]),
        row(&[&"started", &time(it.started_at)]),
        row(&[&"ended", &time(it.ended_at)]),
        row(&[&"next start", &time(it.restart_at)]),
        row(&[&"first message", &time(it.first_message_at)]),
        row(&[&"last message", &time(it.last_message_at)]),
        row(&[
            &"messages",
            &format!(
                "read {}, processed {}, filtered {}, failed {}",
                it.read, it.processed, it.filtered, it.failed
            ),
        ]),
        row(&[&"lost by source", &gaps(it)]),
        row(&[&"records", &format!("emitted {}", it.emitted)]),
        row(&[
            &"now",
            &format!(
                "{:.0} a second, {} in flight, lag {}",
                it.rate,
                it.in_flight,
                lag(it)
            ),
        ]),
        row(&[
            &"uses",
            &format!("{:.1}s of CPU, {}", it.cpu_seconds, size(it.memory_bytes)),
        ]),
        row(&[&"restarts", &it.restarts]),
        row(&[&"swaps", &it.swaps]),
        row(&[&"last error", &or_dash(it.last_error.as_ref())]),
        row(&[&"last error at", &time(it.last_error_at)]),
    ];
    rows.extend(it.keyed_state.iter().flat_map(keyed_state));
    rows.extend(it.chain.iter().enumerate().map(|(index, node)| {
        let output = node.output.as_ref().map(|output| format!("`{output}` to "));
        let digest = node
            .digest
            .as_ref()
            .map(|digest| format!(" ({digest:.19})"));
        let text = format!(
            "{}{}{}",
            output.unwrap_or_default(),
            node.label,
            digest.unwrap_or_default()
        );
        row(&[&if index == 0 { "chain" } else { "" }, &text])
    }));
    let problem = it.problem.iter().flat_map(|report| report.lines());
    aligned(rows)
        + &problem
            .map(|line| sanitize(line) + "\n")
            .collect::<String>()
}

pub fn shadow(
    ShadowReport {
        batches,
        rows,
        differences,
    }: &ShadowReport,
) -> String {
    let mut lines = vec![match (batches, differences.len()) {
        (0, _) => "no batch came, so nothing was compared; raise `--duration`".to_owned(),
        (_, 0) => format!("no difference in {batches} batches of {rows} rows in all"),
        (_, places) => format!("{places} differences in {batches} batches of {rows} rows in all"),
    }];
    for it in differences {
        lines.push(format!(
            "child `{}`, {}: {} times, such as",
            it.child, it.place, it.count
        ));
        lines.extend(it.input.iter().map(|input| format!("  input   {input}")));
        lines.extend([
            format!("  live    {}", it.live),
            format!("  shadow  {}", it.shadow),
        ]);
    }
    lines.iter().map(|line| sanitize(line) + "\n").collect()
}

fn row(cells: &[&dyn Display]) -> String {
    let cells: Vec<String> = cells
        .iter()
        .map(|cell| sanitize(&cell.to_string()))
        .collect();
    cells.join("\t") + "\n"
}

fn aligned(rows: Vec<String>) -> String {
    let mut table = TabWriter::new(Vec::new());
    table.write_all(rows.concat().as_bytes()).ok();
    String::from_utf8_lossy(&table.into_inner().unwrap_or_default()).into_owned()
}

fn error_cell(error: Option<&str>, time: Option<Timestamp>) -> String {
    let Some((error, time)) = error.zip(time) else {
        return "-".to_owned();
    };
    let age = std::time::Duration::from_secs(
        Timestamp::now().duration_since(time).as_secs().max(1) as u64,
    );
    let age = humantime::format_duration(age).to_string();
    let more = if error.chars().count() > MAX_ERROR_CHARS {
        "…"
    } else {
        ""
    };
    format!(
        "{} ago: {error:.MAX_ERROR_CHARS$}{more}",
        age.split(' ').next().unwrap_or_default()
    )
}

fn size(bytes: u64) -> Size {
    Size(bytes as usize)
}

fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".to_owned(), |it| it.to_string())
}
