//! What the host remembers of a tenant: its last report, its steps' recent past, and its log.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Instant,
};

use jiff::{SignedDuration, Timestamp};

use crate::{
    link::Report,
    status::{LogEntry, Sample, State, StepStatus, TenantStatus},
};

const LOG_BYTES: usize = 1 << 20;
const ENTRY_BYTES: usize = 200;
const SAMPLES: usize = 300;

/// A busy tenant reports once a second, so a sample's span is near that.
const SHORTEST_SAMPLE: f64 = 0.9;
const LONGEST_SAMPLE: f64 = 2.5;

pub(crate) struct Journal {
    pub tenant: TenantStatus,
    /// It has listed its steps, or failed to.
    pub has_been_heard: bool,
    steps: BTreeMap<String, Record>,
    log: VecDeque<LogEntry>,
    log_bytes: usize,
}

struct Record {
    status: StepStatus,
    /// Where the next sample starts.
    base: (Instant, Counts),
    samples: VecDeque<Sample>,
}

#[derive(Default)]
struct Counts {
    processed: u64,
    failed: u64,
    batches: Vec<u64>,
}

impl Journal {
    pub fn new(name: String) -> Self {
        Self {
            tenant: TenantStatus {
                name,
                ..TenantStatus::default()
            },
            has_been_heard: false,
            steps: BTreeMap::new(),
            log: VecDeque::new(),
            log_bytes: 0,
        }
    }

    pub fn steps(&self) -> Vec<StepStatus> {
        let recently = Timestamp::now() - SignedDuration::from_secs_f64(LONGEST_SAMPLE);
        let status = |record: &Record| StepStatus {
            tenant: self.tenant.name.clone(),
            rate: (record.samples.back().filter(|it| it.time > recently)).map_or(0.0, |it| it.rate),
            ..record.status.clone()
        };
        self.steps.values().map(status).collect()
    }

    pub fn step_names(&self) -> Vec<String> {
        self.steps.keys().cloned().collect()
    }

    pub fn history(&self, step: &str) -> Vec<Sample> {
        self.steps
            .get(step)
            .iter()
            .flat_map(|it| it.samples.clone())
            .collect()
    }

    /// The last `count` after the one with the id `after`. A step's include those on its tenant.
    pub fn log(&self, step: Option<&str>, after: u64, count: usize) -> Vec<LogEntry> {
        let is_wanted =
            |it: &&LogEntry| step.is_none() || it.step.is_none() || it.step.as_deref() == step;
        let newest = self.log.iter().rev().take_while(|it| it.id > after);
        let mut entries: Vec<LogEntry> = newest.filter(is_wanted).take(count).cloned().collect();
        entries.reverse();
        entries
    }

    pub(super) fn note_report(&mut self, report: Report) {
        self.has_been_heard = true;
        self.tenant.disk_bytes = report.disk_bytes;
        self.tenant.log_lines_dropped = report.log_lines_dropped;
        let mut earlier = std::mem::take(&mut self.steps);
        for status in report.steps {
            let (base, samples) = (earlier.remove(&status.name)).map_or_else(
                || ((Instant::now(), Counts::default()), VecDeque::new()),
                |it| (it.base, it.samples),
            );
            let mut record = Record {
                status,
                base,
                samples,
            };
            record.sample();
            self.steps.insert(record.status.name.clone(), record);
        }
    }

    /// It also goes to the operator's log.
    pub(super) fn note_entry(&mut self, mut entry: LogEntry) {
        let (tenant, step, child) = (
            &self.tenant.name,
            entry.step.as_deref(),
            entry.child.as_deref(),
        );
        match entry.level.as_str() {
            "info" => tracing::info!(tenant, step, child, "{}", entry.message),
            "warn" => tracing::warn!(tenant, step, child, "{}", entry.message),
            _ => tracing::error!(tenant, step, child, "{}", entry.message),
        }
        let next = self.log.back().map_or(0, |it| it.id + 1);
        entry.id = next.max(Timestamp::now().as_microsecond() as u64);
        self.log_bytes += size(&entry);
        self.log.push_back(entry);
        while self.log_bytes > LOG_BYTES
            && let Some(oldest) = self.log.pop_front()
        {
            self.log_bytes -= size(&oldest);
        }
    }

    /// Its process has ended, and was not told to.
    pub(super) fn note_end(&mut self, cause: String) {
        let (now, message) = (Timestamp::now(), format!("the tenant was stopped: {cause}"));
        self.has_been_heard = true;
        self.tenant.restarts += 1;
        (self.tenant.last_error, self.tenant.last_error_at) = (Some(cause), Some(now));
        for Record { status, base, .. } in self.steps.values_mut() {
            base.1 = Counts::default();
            if let State::Starting | State::Running = status.state {
                (status.state, status.ended_at, status.last_error_at) =
                    (State::Failed, Some(now), Some(now));
                (status.reason, status.last_error) = (Some(message.clone()), Some(message.clone()));
                (status.in_flight, status.memory_bytes, status.lag) = (0, 0, None);
            }
        }
        self.note_entry(LogEntry {
            id: 0,
            time: now,
            level: "error".to_owned(),
            step: None,
            child: None,
            message,
        });
    }
}

fn size(entry: &LogEntry) -> usize {
    let names = [&entry.step, &entry.child]
        .into_iter()
        .flatten()
        .map(String::len);
    ENTRY_BYTES + entry.message.len() + names.sum::<usize>()
}

impl Record {
    fn sample(&mut self) {
        let (
            StepStatus {
                processed,
                failed,
                latency,
                ..
            },
            (since, base),
        ) = (&self.status, &self.base);
        let seconds = since.elapsed().as_secs_f64();
        if seconds < SHORTEST_SAMPLE {
            return;
        }
        let earlier = base.batches.iter().chain(std::iter::repeat(&0));
        let batches: Vec<u64> = (latency.batches.iter().zip(earlier))
            .map(|(now, then)| now.saturating_sub(*then))
            .collect();
        let any_finished = batches.iter().any(|count| *count > 0);
        let latency_at =
            |part| any_finished.then(|| quantile(part, &latency.bounds_seconds, &batches));
        if any_finished || *failed > base.failed {
            // After a long silence, all that is new came just now.
            let seconds = if seconds > LONGEST_SAMPLE {
                1.0
            } else {
                seconds
            };
            if self.samples.len() == SAMPLES {
                self.samples.pop_front();
            }
            self.samples.push_back(Sample {
                time: Timestamp::now(),
                rate: processed.saturating_sub(base.processed) as f64 / seconds,
                failure_rate: failed.saturating_sub(base.failed) as f64 / seconds,
                latency_p50_seconds: latency_at(0.5),
                latency_p99_seconds: latency_at(0.99),
            });
        }
        let counts = Counts {
            processed: *processed,
            failed: *failed,
            batches: latency.batches.clone(),
        };
        self.base = (Instant::now(), counts);
    }
}

/// As Prometheus estimates it: evenly within its bucket, and the last bound for what is beyond.
fn quantile(part: f64, bounds: &[f64], counts: &[u64]) -> f64 {
    let (mut rank, mut lower) = (part * counts.iter().sum::<u64>() as f64, 0.0);
    for (&upper, &count) in bounds.iter().zip(counts) {
        if rank <= count as f64 {
            return lower + (upper - lower) * rank / count as f64;
        }
        (rank, lower) = (rank - count as f64, upper);
    }
    lower
}

#[cfg(test)]
mod tests {
    use super::quantile;

    #[test]
    fn a_quantile_lies_within_its_bucket() {
        let bounds = [1.0, 2.0, 4.0];
        assert_eq!(quantile(0.5, &bounds, &[0, 0, 10, 0]), 3.0);
        assert_eq!(quantile(0.25, &bounds, &[2, 0, 1, 1]), 0.5);
        assert_eq!(quantile(0.99, &bounds, &[1, 0, 0, 1]), 4.0);
    }
}
