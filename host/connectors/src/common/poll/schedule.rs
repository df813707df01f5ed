//! When a source is polled, and when it ends.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::{Instant, sleep};
use weir_core::{ConnectorError, SourceBacklog, lock};
use weir_manifest::{Key, Period, Problem, Stop};

use super::{PageSender, PollOutcome, Poller};

const HELD_BACK_PAUSE: Duration = Duration::from_millis(500);
const MAX_HELD_BACK_PAUSE: Duration = Duration::from_secs(5);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_CHANGE_CHECK_INTERVAL: Duration = Duration::from_secs(30);

/// What the polls so far have found.
#[derive(Default)]
pub(super) struct PollBacklog {
    /// The latest poll left messages waiting for the watermark.
    is_held_back: AtomicBool,
    /// When the latest poll that found nothing began.
    empty_at: Mutex<Option<Instant>>,
}

impl SourceBacklog for PollBacklog {
    fn is_caught_up(&self) -> bool {
        !self.is_held_back.load(Relaxed)
    }

    fn caught_up_at(&self) -> Option<Instant> {
        (*lock(&self.empty_at)).filter(|_| self.is_caught_up())
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Schedule {
    Once,
    /// Once, after the source has not changed for this long.
    OnceQuiet(Duration),
    /// For ever, with this pause between polls.
    Follow(Duration),
}

impl Schedule {
    /// Validates a source's keys `poll` and `quiet`.
    pub fn plan(
        poll: Option<Period>,
        quiet: Option<Period>,
        key: &Key,
        stop: &Stop,
    ) -> Result<Self, Problem> {
        match (poll, quiet) {
            (None, None) => Ok(Self::Once),
            (None, Some(quiet)) => {
                ends_before_stop(quiet, &key.join("quiet"), stop)?;
                Ok(Self::OnceQuiet(quiet.0))
            }
            (Some(poll), None) if poll.0 >= MIN_POLL_INTERVAL => Ok(Self::Follow(poll.0)),
            (Some(_), None) => {
                let problem = key
                    .join("poll")
                    .problem(format!("this is less than {MIN_POLL_INTERVAL:?}"));
                Err(problem.fix("raise it, or remove it to read once"))
            }
            (Some(_), Some(_)) => {
                let problem = key
                    .join("quiet")
                    .problem("`poll` follows for ever, and `quiet` reads once");
                Err(problem.fix("keep one; `stop.idle` ends a step that follows"))
            }
        }
    }

    pub fn follows(self) -> bool {
        matches!(self, Self::Follow(_))
    }

    /// Polls until the schedule ends, and keeps `backlog` up to date.
    pub(super) async fn run<P>(
        self,
        poller: &mut dyn Poller<P>,
        pages: &PageSender<P>,
        backlog: &PollBacklog,
    ) -> Result<(), ConnectorError> {
        if let Self::OnceQuiet(quiet) = self {
            tracing::info!("waiting until the source has been quiet for {quiet:?}");
            wait_for_quiet(poller, quiet).await?;
        }
        loop {
            let began = Instant::now();
            let outcome = poller.poll(pages).await?;
            (backlog.is_held_back).store(outcome == PollOutcome::HeldBack, Relaxed);
            if !pages.has_sent.swap(false, Relaxed) && outcome == PollOutcome::CaughtUp {
                *lock(&backlog.empty_at) = Some(began);
            }
            match (outcome, self) {
                (PollOutcome::HeldBack, Self::Follow(pause)) => {
                    sleep(pause.min(MAX_HELD_BACK_PAUSE)).await
                }
                (PollOutcome::HeldBack, _) => sleep(HELD_BACK_PAUSE).await,
                (PollOutcome::CaughtUp, Self::Follow(pause)) => sleep(pause).await,
                (PollOutcome::CaughtUp, _) => return Ok(()),
            }
        }
    }
}

/// Every run waits for quiet from the start, so a step that stops sooner would never read anything.
fn ends_before_stop(wait: Period, key: &Key, stop: &Stop) -> Result<(), Problem> {
    let (name, timeout) = match stop.first_message {
        Some(timeout) => ("first_message", timeout),
        None => ("idle", stop.idle),
    };
    match timeout.nonzero() {
        Some(limit) if limit <= wait.0 => Err(key
            .problem(format!(
                "the first message waits for {wait}, and `stop.{name}` ends the step after {timeout}"
            ))
            .fix("set `stop.first_message` to a longer time than that wait")),
        _ => Ok(()),
    }
}

async fn wait_for_quiet<P>(
    poller: &mut dyn Poller<P>,
    quiet: Duration,
) -> Result<(), ConnectorError> {
    let (mut token, mut since) = (poller.change_token().await?, Instant::now());
    loop {
        sleep((quiet / 4).clamp(MIN_POLL_INTERVAL, MAX_CHANGE_CHECK_INTERVAL)).await;
        let was_long_enough = since.elapsed() >= quiet;
        match poller.change_token().await? {
            other if other != token => (token, since) = (other, Instant::now()),
            _ if was_long_enough => return Ok(()),
            _ => {}
        }
    }
}
