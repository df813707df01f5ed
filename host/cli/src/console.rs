//! Standard error: the log, reports on manifests, and live progress on a terminal.

use std::{
    io::{self, IsTerminal, Write},
    sync::Arc,
    time::Duration,
};

use clap::ValueEnum;
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressState, ProgressStyle};
use weir_manifest::Severity;
use weir_pipeline::Stats;
use weir_server::Entries;

use crate::{Exit, Misuse, log};

const REDRAW: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    /// Lines for people, and live progress on a terminal
    #[default]
    Plain,
    /// One JSON object a line
    Json,
}

#[derive(Clone)]
pub struct Console {
    pub format: LogFormat,
    progress: MultiProgress,
}

impl Console {
    pub fn start(format: LogFormat) -> Self {
        let target = match format {
            LogFormat::Plain => ProgressDrawTarget::stderr(),
            LogFormat::Json => ProgressDrawTarget::hidden(),
        };
        let console = Self {
            format,
            progress: MultiProgress::with_draw_target(target),
        };
        let (own, has_time) = (console.clone(), !io::stderr().is_terminal());
        Entries(move |fields| own.line(log::line(fields, format, has_time))).install();
        console
    }

    /// `report` is a few lines that start with their severity.
    pub fn report(&self, severity: Severity, report: &str) {
        match (self.format, severity) {
            (LogFormat::Plain, _) => self.line(report.to_owned()),
            (LogFormat::Json, Severity::Error) => tracing::error!("{report}"),
            (LogFormat::Json, Severity::Warning) => tracing::warn!("{report}"),
        }
    }

    /// A log that cannot be written must not stop a step.
    pub fn line(&self, text: String) {
        let write = || io::stderr().write_all((text + "\n").as_bytes());
        self.progress.suspend(write).ok();
    }

    pub fn warning(&self, message: &str) {
        self.report(Severity::Warning, &format!("warning: {message}"));
    }

    pub fn conclude(&self, exit: anyhow::Result<Exit>) -> Exit {
        let (report, exit) = match exit.map_err(anyhow::Error::downcast) {
            Ok(exit) => return exit,
            Err(Ok(Misuse(report))) => (report, Exit::BadUsage),
            Err(Err(error)) => (format!("error: {error:#}"), Exit::Failed),
        };
        self.report(Severity::Error, &report);
        exit
    }

    /// A line that follows a step's counters until it is dropped.
    pub fn follow(&self, step: &str, stats: Arc<Stats>) -> ProgressBar {
        let totals = move |state: &ProgressState, out: &mut dyn std::fmt::Write| {
            let totals = stats.totals();
            let rate = totals.read as f64 / state.elapsed().as_secs_f64().max(0.001);
            write!(out, "{totals} ({rate:.0} a second)").ok();
        };
        let style = ProgressStyle::with_template("{spinner} {prefix:.bold} {elapsed} {totals}")
            .expect("the template is valid")
            .with_key("totals", totals);
        let line = self.progress.add(ProgressBar::no_length());
        line.set_style(style);
        line.set_prefix(step.to_owned());
        if !self.progress.is_hidden() {
            line.enable_steady_tick(REDRAW);
        }
        line
    }
}
