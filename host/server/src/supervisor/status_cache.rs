//! What the host keeps about a tenant: its last report, its steps' recent samples, and its log.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use jiff::Timestamp;

use super::recent_log::RecentLog;
use crate::{
    protocol::TenantReport,
    status::{LogEntry, Sample, StepState, StepStatus, TenantStatus},
};

const MAX_SAMPLES: usize = 300;

pub(crate) struct StatusCache {
    pub tenant: TenantStatus,
    /// The tenant has listed its steps, or its process has failed.
    pub has_reported: bool,
    /// Why the last process failed. Cleared when a new one responds.
    pub failure: Option<String>,
    pub disk_excess: Option<String>,
    pub log: RecentLog,
    steps: BTreeMap<String, CachedStep>,
}

struct CachedStep {
    status: StepStatus,
    samples: VecDeque<Sample>,
}

impl StatusCache {
    pub fn new(name: String) -> Self {
        Self {
            tenant: TenantStatus {
                name,
                ..TenantStatus::default()
            },
            has_reported: false,
            failure: None,
            disk_excess: None,
            log: RecentLog::default(),
            steps: BTreeMap::new(),
        }
    }

    pub fn steps(&self) -> Vec<StepStatus> {
        let status = |step: &CachedStep| StepStatus {
            tenant: self.tenant.name.clone(),
            ..step.status.clone()
        };
        self.steps.values().map(status).collect()
    }

    pub fn step_names(&self) -> Vec<String> {
        self.steps.keys().cloned().collect()
    }

    pub fn has_stall(&self) -> bool {
        (self.steps.values()).any(|it| it.status.state == StepState::Stalled)
    }

    pub fn history(&self, step: &str) -> Vec<Sample> {
        self.steps
            .get(step)
            .iter()
            .flat_map(|it| it.samples.clone())
            .collect()
    }

    pub(super) fn apply_report(&mut self, report: TenantReport) {
        self.has_reported = true;
        self.tenant.disk_bytes = report.disk_bytes;
        self.disk_excess = report.disk_excess;
        self.tenant.log_lines_dropped = report.log_lines_dropped;
        let mut previous = std::mem::take(&mut self.steps);
        for status in report.steps {
            let samples =
                (previous.remove(&status.name)).map_or_else(VecDeque::new, |it| it.samples);
            (self.steps).insert(status.name.clone(), CachedStep { status, samples });
        }
    }

    pub(super) fn add_samples(&mut self, samples: Vec<(String, Sample)>) {
        for (step, sample) in samples {
            if let Some(CachedStep { samples, .. }) = self.steps.get_mut(&step) {
                if samples.len() == MAX_SAMPLES {
                    samples.pop_front();
                }
                samples.push_back(sample);
            }
        }
    }

    /// Also writes the entry to the host's own log.
    pub(super) fn add_log_entry(&mut self, entry: LogEntry) {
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
        if entry.step.is_none() && entry.level == "error" {
            self.tenant.last_error = Some(entry.message.clone());
            self.tenant.last_error_at = Some(entry.time);
        }
        self.log.push(entry, |step| self.steps.contains_key(step));
    }

    pub(super) fn on_stall(&mut self, lasted: Duration) {
        let message = format!("stalled: the tenant's process has not answered for {lasted:?}");
        self.log_own("error", message);
    }

    /// The process has exited cleanly, without the host telling it to.
    pub(super) fn on_clean_exit(&mut self) {
        self.tenant.restarts += 1;
        self.log_own(
            "info",
            "the tenant has stopped, and is started again".to_owned(),
        );
    }

    /// The process has failed, or has been killed.
    pub(super) fn on_failure(&mut self, cause: String) {
        let (now, message) = (Timestamp::now(), format!("the tenant was stopped: {cause}"));
        self.has_reported = true;
        self.tenant.restarts += 1;
        for CachedStep { status, .. } in self.steps.values_mut() {
            if status.state.is_active() {
                (status.state, status.ended_at, status.last_error_at) =
                    (StepState::Failed, Some(now), Some(now));
                (status.reason, status.last_error) = (Some(message.clone()), Some(message.clone()));
                (status.in_flight, status.memory_bytes, status.lag) = (0, 0, None);
                status.lag_bytes = None;
                (status.rate, status.stalled_on, status.stalled_seconds) = (0.0, None, None);
            }
        }
        self.log_own("error", message);
        (self.tenant.last_error, self.failure) = (Some(cause.clone()), Some(cause));
    }

    fn log_own(&mut self, level: &str, message: String) {
        self.add_log_entry(LogEntry {
            id: 0,
            time: Timestamp::now(),
            level: level.to_owned(),
            step: None,
            child: None,
            message,
        });
    }
}
