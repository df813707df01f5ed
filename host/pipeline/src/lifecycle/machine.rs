//! The state machine itself. It does no waiting and no I/O.

use weir_core::ConnectorError;

use crate::reconnect::Restart;

/// A step moves only forwards through these, and may skip any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    /// The sinks are connecting. Nothing is read yet.
    #[default]
    Starting,
    Running,
    /// Reading stops, and the in-flight batches are finished and acknowledged.
    Draining,
    /// Half of `stop.grace` is used. Batches that have not started go back to the source.
    Cancelling,
    /// All of `stop.grace` is used. The step no longer waits for its source to answer.
    Overdue,
    /// The source is closed, and the sinks are closing.
    Closing,
}

#[derive(Clone, Debug)]
pub(crate) enum Event {
    SourceConnected,
    SinksConnected,
    /// There is nothing more to read, for this reason.
    Exhausted(String),
    /// A signal, a child or the manifest has asked for a clean stop.
    StopRequested(String),
    Failed(String),
    /// A source or a sink has given up.
    ConnectorFailed(ConnectorError),
    /// The source says why restarting the step after a failure would lose messages.
    RestartUnsafe(String),
    HalfOfGraceUsed,
    GraceUsed,
    SourceClosed,
}

/// The reason of a step that has read all of its source.
pub const SOURCE_ENDED: &str = "the source ended";

/// How a step ended, with the reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StepOutcome {
    Clean(String),
    Failed { cause: String, restart: Restart },
}

#[derive(Debug, Default)]
pub(crate) struct State {
    pub phase: Phase,
    pub has_source_connected: bool,
    /// Whether the step ever reached [`Phase::Running`].
    pub has_run: bool,
    restart: Restart,
    // The first reason of each kind.
    exhausted: Option<String>,
    stop: Option<String>,
    failure: Option<String>,
    restart_risk: Option<String>,
}

impl State {
    pub fn apply(&mut self, event: Event) {
        let next = match event {
            Event::SourceConnected => {
                self.has_source_connected = true;
                self.phase
            }
            Event::SinksConnected => {
                self.has_run |= self.phase == Phase::Starting;
                Phase::Running
            }
            Event::Exhausted(reason) => {
                self.exhausted.get_or_insert(reason);
                Phase::Draining
            }
            Event::StopRequested(reason) => {
                self.stop.get_or_insert(reason);
                Phase::Draining
            }
            Event::Failed(cause) => {
                self.failure.get_or_insert(cause);
                Phase::Draining
            }
            Event::ConnectorFailed(error) => {
                self.restart = self.restart.max(Restart::from(&error));
                self.failure.get_or_insert(error.to_string());
                Phase::Draining
            }
            Event::RestartUnsafe(risk) => {
                if self.has_failed() {
                    self.restart = Restart::Never;
                    self.restart_risk.get_or_insert(risk);
                }
                self.phase
            }
            Event::HalfOfGraceUsed => Phase::Cancelling,
            Event::GraceUsed => Phase::Overdue,
            Event::SourceClosed => Phase::Closing,
        };
        self.phase = self.phase.max(next);
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// A failure outranks a stop. A stop outranks the end of the source, since it may have left
    /// batches undone.
    pub fn outcome(&self) -> StepOutcome {
        let clean = self.stop.as_ref().or(self.exhausted.as_ref());
        let cause = match (&self.failure, clean) {
            (Some(cause), _) => match &self.restart_risk {
                Some(risk) if !cause.ends_with(risk) => format!("{cause}; {risk}"),
                _ => cause.clone(),
            },
            (None, Some(reason)) => return StepOutcome::Clean(reason.clone()),
            (None, None) => "a sink went away without a reason".to_owned(),
        };
        let restart = self.restart;
        StepOutcome::Failed { cause, restart }
    }
}

#[cfg(test)]
mod tests {
    use super::{Event::*, *};

    fn after(events: impl IntoIterator<Item = Event>) -> State {
        let mut state = State::default();
        events.into_iter().for_each(|it| state.apply(it));
        state
    }

    #[test]
    fn sinks_that_connect_after_a_stop_do_not_start_the_step() {
        let state = after([StopRequested("signal".into()), SinksConnected]);
        assert_eq!((state.phase, state.has_run), (Phase::Draining, false));
    }

    #[test]
    fn the_outcome_is_the_first_failure_or_else_the_first_stop() {
        let mut state = after([
            Exhausted("end".into()),
            StopRequested("first".into()),
            StopRequested("second".into()),
        ]);
        assert_eq!(state.outcome(), StepOutcome::Clean("first".into()));
        state.apply(Failed("cause".into()));
        state.apply(Failed("effect".into()));
        let (cause, restart) = ("cause".into(), Restart::Soon);
        assert_eq!(state.outcome(), StepOutcome::Failed { cause, restart });
    }

    #[test]
    fn an_unsafe_restart_matters_only_after_a_failure() {
        let risk = || RestartUnsafe("risk".into());
        assert_eq!(after([risk()]).restart, Restart::Soon);
        let state = after([Failed("cause".into()), risk()]);
        let (cause, restart) = ("cause; risk".into(), Restart::Never);
        assert_eq!(state.outcome(), StepOutcome::Failed { cause, restart });
    }
}
