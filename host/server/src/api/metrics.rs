//! Renders a status in Prometheus's text format, and serves that for `weir run --metrics`.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    Router,
    http::header,
    response::{IntoResponse, Response},
    routing::get,
};
use futures::future::join_all;
use prometheus::{
    TextEncoder,
    proto::{Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType},
};
use strum::VariantArray;
use weir_pipeline::Stats;

use super::listener::Listener;
use crate::status::{Landlock, Latency, Status, StepState, StepStatus, TenantState, TenantStatus};

/// A metric's name, help text and value. It is a counter if the name ends in `_total`.
type MetricSpec<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

#[rustfmt::skip]
const STEP_METRICS: [MetricSpec<StepStatus>; 24] = [
    ("messages_read_total", "Messages taken from the source.", |it| count(it.read)),
    ("messages_processed_total", "Messages that were finished and did not fail.", |it| count(it.processed)),
    ("messages_failed_total", "Messages that could not be decoded, transformed or delivered.", |it| count(it.failed)),
    ("messages_filtered_total", "Messages from which no record came.", |it| count(it.filtered)),
    ("records_emitted_total", "Records delivered.", |it| count(it.emitted)),
    ("gaps_total", "Times that the source had lost messages before they were read.", |it| count(it.gaps)),
    ("messages_missed_total", "Messages in those gaps, as far as the source can count them.", |it| count(it.missed)),
    ("halted", "Whether only an operator may start the step again.", |it| count(it.halted.into())),
    ("messages_in_flight", "Messages read and not yet settled.", |it| count(it.in_flight)),
    ("lag_messages", "Messages that wait in the source.", |it| count(it.lag?)),
    ("lag_bytes", "Bytes of a database's log that the step has not confirmed.", |it| count(it.lag_bytes?)),
    ("last_message_timestamp_seconds", "When the last message was read.", |it| Some(it.last_message_at?.as_duration().as_secs_f64())),
    ("cpu_seconds_total", "CPU time spent on decoding and in children.", |it| Some(it.cpu_seconds)),
    ("memory_bytes", "Instances and messages in flight.", |it| count(it.memory_bytes)),
    ("restarts_total", "Starts after a failure.", |it| count(it.restarts)),
    ("swaps_total", "New versions swapped in.", |it| count(it.swaps)),
    ("state_keys", "Keys in the keyed state, each once for each of its open fixed windows.", |it| count(it.keyed_state.as_ref()?.keys)),
    ("state_bytes", "The size of those keys and their state.", |it| count(it.keyed_state.as_ref()?.bytes)),
    ("watermark_timestamp_seconds", "The event time up to which windows are closed.", |it| Some(it.keyed_state.as_ref()?.watermark?.as_duration().as_secs_f64())),
    ("watermark_lag_seconds", "How far the watermark is behind the clock.", |it| it.keyed_state.as_ref()?.watermark_lag_seconds),
    ("rows_late_total", "Rows that came after their windows had ended.", |it| count(it.keyed_state.as_ref()?.late)),
    ("rows_duplicate_total", "Rows that `[dedupe]` dropped.", |it| count(it.keyed_state.as_ref()?.duplicates)),
    ("restoring_partitions", "Changelog partitions that are being restored.", |it| count(it.keyed_state.as_ref()?.restore.as_ref().map_or(0, |it| it.partitions))),
    ("restore_remaining_changes", "About how many changes a restore has still to read.", |it| count(it.keyed_state.as_ref()?.restore.as_ref().map_or(0, |it| it.remaining))),
];

#[rustfmt::skip]
const TENANT_METRICS: [MetricSpec<TenantStatus>; 11] = [
    ("up", "Whether the tenant's process is running and answers.", |it| count(it.up.into())),
    ("landlock_enforced", "Whether the kernel enforces all of the tenant's confinement.", |it| count((it.landlock? == Landlock::Enforced).into())),
    ("cpu_seconds_total", "CPU time of the tenant's process.", |it| Some(it.cpu_seconds)),
    ("memory_bytes", "Private memory of the tenant's process.", |it| count(it.memory_bytes)),
    ("memory_limit_bytes", "The tenant's memory budget.", |it| count(it.memory_limit_bytes)),
    ("disk_bytes", "The tenant's folder and state.", |it| count(it.disk_bytes)),
    ("disk_limit_bytes", "The tenant's disk budget.", |it| count(it.disk_limit_bytes)),
    ("steps", "Steps that count against the tenant's limit.", |it| count(it.steps)),
    ("steps_limit", "The tenant's limit on steps.", |it| count(it.steps_limit)),
    ("log_lines_dropped_total", "Lines beyond the tenant's log rate.", |it| count(it.log_lines_dropped)),
    ("restarts_total", "Starts of the tenant's process after it ended.", |it| count(it.restarts)),
];

fn count(value: u64) -> Option<f64> {
    Some(value as f64)
}

pub(super) fn metrics_response(status: &Status) -> Response {
    let content_type = [(
        header::CONTENT_TYPE,
        "text/plain; version=0.0.4; charset=utf-8",
    )];
    (content_type, render(status)).into_response()
}

/// Serves `/metrics` for `weir run`, without authentication. `steps` returns each step's status,
/// which is then completed from its `Stats`.
pub async fn serve_metrics(
    address: SocketAddr,
    steps: impl Fn() -> Vec<(StepStatus, Arc<Stats>)> + Clone + Send + Sync + 'static,
    dropped_lines: fn() -> u64,
) -> anyhow::Result<()> {
    let listener = Listener::bind(address, None).await?;
    tracing::info!("metrics are at {}/metrics", listener.url());
    let handler = move || async move {
        let steps = steps().into_iter().map(|(status, stats)| async move {
            let lag = stats.lag().await;
            StepStatus { lag, ..status }.with_stats(&stats)
        });
        let steps = join_all(steps).await;
        metrics_response(&Status {
            steps,
            log_lines_dropped: dropped_lines(),
            ..Status::default()
        })
    };
    tokio::spawn(listener.serve(Router::new().route("/metrics", get(handler))));
    Ok(())
}

fn render(status: &Status) -> String {
    let Status { tenants, steps, .. } = status;
    let step_labels = |it: &StepStatus| labels(&[("tenant", &it.tenant), ("step", &it.name)]);
    let mut families = families_of("step", &STEP_METRICS, steps, step_labels);
    families.extend(families_of("tenant", &TENANT_METRICS, tenants, |it| {
        labels(&[("tenant", &it.name)])
    }));

    let states = steps.iter().flat_map(|step| {
        StepState::VARIANTS.iter().map(move |state| {
            let labels = [step_labels(step), labels(&[("state", &state.to_string())])].concat();
            scalar(labels, f64::from(step.state == *state))
        })
    });
    let help = "1 for the state that the step is in.";
    families.push(family(
        "weir_step_state".into(),
        help,
        MetricType::GAUGE,
        states,
    ));
    let stalls = steps.iter().filter_map(|step| {
        let labels = [
            step_labels(step),
            labels(&[("on", step.stalled_on.as_ref()?)]),
        ]
        .concat();
        Some(scalar(labels, step.stalled_seconds?))
    });
    families.push(family(
        "weir_step_stalled_seconds".into(),
        "How long a stalled step has been waiting, and for what.",
        MetricType::GAUGE,
        stalls,
    ));
    let tenant_states = tenants.iter().flat_map(|tenant| {
        TenantState::VARIANTS.iter().map(move |state| {
            let labels = labels(&[("tenant", &tenant.name), ("state", &state.to_string())]);
            scalar(labels, f64::from(tenant.state == *state))
        })
    });
    families.push(family(
        "weir_tenant_state".into(),
        "1 for the state that the tenant is in.",
        MetricType::GAUGE,
        tenant_states,
    ));
    families.push(family(
        "weir_log_lines_dropped_total".into(),
        "Lines of the log that standard error did not take.",
        MetricType::COUNTER,
        [scalar(Vec::new(), status.log_lines_dropped as f64)].into_iter(),
    ));
    families.push(family(
        "weir_step_batch_duration_seconds".into(),
        "Time from reading a batch's first message to delivering all of it.",
        MetricType::HISTOGRAM,
        steps
            .iter()
            .map(|it| histogram(step_labels(it), &it.latency)),
    ));
    families.retain(|it| !it.get_metric().is_empty());
    TextEncoder::new()
        .encode_to_string(&families)
        .unwrap_or_default()
}

fn families_of<T>(
    subject: &str,
    specs: &[MetricSpec<T>],
    all: &[T],
    labels: impl Fn(&T) -> Vec<LabelPair>,
) -> Vec<MetricFamily> {
    let families = specs.iter().map(|(name, help, value)| {
        let kind = if name.ends_with("_total") {
            MetricType::COUNTER
        } else {
            MetricType::GAUGE
        };
        let metrics = all
            .iter()
            .filter_map(|it| Some(scalar(labels(it), value(it)?)));
        family(format!("weir_{subject}_{name}"), help, kind, metrics)
    });
    families.collect()
}

fn family(
    name: String,
    help: &str,
    kind: MetricType,
    metrics: impl Iterator<Item = Metric>,
) -> MetricFamily {
    let mut family = MetricFamily::default();
    family.set_name(name);
    family.set_help(help.to_owned());
    family.set_field_type(kind);
    family.set_metric(metrics.collect());
    family
}

/// Omits empty values, because a step of `weir run` has no tenant.
fn labels(pairs: &[(&str, &str)]) -> Vec<LabelPair> {
    let label = |(name, value): &(&str, &str)| {
        let mut label = LabelPair::default();
        label.set_name(name.to_string());
        label.set_value(value.to_string());
        label
    };
    pairs
        .iter()
        .filter(|(_, value)| !value.is_empty())
        .map(label)
        .collect()
}

/// Sets both the counter and the gauge. The family's type decides which is written.
fn scalar(labels: Vec<LabelPair>, value: f64) -> Metric {
    let (mut metric, mut counter, mut gauge) = (
        Metric::from_label(labels),
        Counter::default(),
        Gauge::default(),
    );
    counter.set_value(value);
    gauge.set_value(value);
    metric.set_counter(counter);
    metric.set_gauge(gauge);
    metric
}

fn histogram(labels: Vec<LabelPair>, latency: &Latency) -> Metric {
    let mut cumulative = 0;
    let buckets = latency
        .bounds_seconds
        .iter()
        .zip(&latency.batches)
        .map(|(bound, batches)| {
            cumulative += batches;
            let mut bucket = Bucket::default();
            bucket.set_upper_bound(*bound);
            bucket.set_cumulative_count(cumulative);
            bucket
        });
    let (mut metric, mut histogram) = (Metric::from_label(labels), Histogram::default());
    histogram.set_bucket(buckets.collect());
    histogram.set_sample_count(latency.batches.iter().sum());
    histogram.set_sample_sum(latency.sum_seconds);
    metric.set_histogram(histogram);
    metric
}
