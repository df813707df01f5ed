//! The task that owns the source's connection: it connects, reads while there is room, and lets the
//! commit stage acknowledge through it.

mod batching;
mod room;

use std::{future::ready, sync::Arc, time::Duration};

use tokio::{sync::mpsc::UnboundedSender, time::Instant};
use weir_core::{
    Closed, ConnectorError, Messages, ReadOptions, Source, SourceDescriptor, SourceEvent,
    SourceReader, records::Records,
};
use weir_manifest::{Manifest, Stop};

use super::{
    batcher::Batcher,
    budget::{MemoryBudget, Reservation},
    rate_limiter::RateLimiter,
    window::ReadWindow,
};
use crate::{
    commit::{CommitEvent, CommitStage, Receipt},
    lifecycle::{Event, Lifecycle, Phase, SOURCE_ENDED},
    limits::BatchLimits,
    lookup::Following,
    reconnect::{Reconnect, SOURCE},
    sink::Buffering,
    state::{STATE, StateEvent, Turn},
    stats::Stats,
    timeouts::{close_in_time, until},
    transaction::TransactionEvent,
};

/// A connection that breaks sooner than this, with nothing read, has not ended an outage.
const STABLE_AFTER: Duration = Duration::from_secs(5);

pub(crate) struct Batch {
    pub messages: Messages,
    pub receipt: Receipt,
    /// When its first message was read. `None` for a batch that only moves the state's time.
    pub opened: Option<Instant>,
    pub turn: Option<Turn>,
}

pub(crate) struct SourceTask<'a> {
    lifecycle: &'a Lifecycle,
    stats: &'a Stats,
    budget: &'a MemoryBudget,
    stop: &'a Stop,
    limits: BatchLimits,
    descriptor: SourceDescriptor,
    reconnect: Reconnect,
    rate_limiter: Option<RateLimiter>,
    window: ReadWindow,
    reservation: Reservation,
    batcher: Batcher,
    /// When the open batch got its first message.
    opened: Instant,
    /// To the dispatcher. `None` once reading has ended.
    batches: Option<UnboundedSender<Batch>>,
    commit: CommitStage,
    lookups: Following,
    buffering: Option<Buffering>,
    /// Messages that count towards `stop.messages`.
    taken: usize,
    has_read: bool,
    /// The source has ended, and its last messages are not committed yet.
    has_source_ended: bool,
    no_messages: Messages,
}

impl<'a> SourceTask<'a> {
    #[expect(clippy::too_many_arguments, reason = "it has one caller")]
    pub fn new(
        lifecycle: &'a Lifecycle,
        stats: &'a Arc<Stats>,
        budget: &'a Arc<MemoryBudget>,
        manifest: &'a Manifest,
        limits: BatchLimits,
        descriptor: SourceDescriptor,
        batches: UnboundedSender<Batch>,
        commit: CommitStage,
        lookups: Following,
        buffering: Option<Buffering>,
    ) -> Self {
        Self {
            lifecycle,
            stats,
            budget,
            stop: &manifest.stop,
            limits,
            descriptor,
            reconnect: Reconnect::new(SOURCE.to_owned(), manifest.errors.first_connect.nonzero()),
            rate_limiter: RateLimiter::new(manifest.batch.rate),
            window: ReadWindow::new(&limits),
            reservation: Reservation::new(budget.clone(), stats.clone()),
            batcher: Batcher::new(limits),
            opened: Instant::now(),
            batches: Some(batches),
            commit,
            lookups,
            buffering,
            taken: 0,
            has_read: false,
            has_source_ended: false,
            no_messages: Messages::default(),
        }
    }

    /// Reconnects as often as needed, and returns once every batch is settled or dropped.
    pub async fn run(mut self, source: &mut dyn Source, options: &ReadOptions) {
        let (lifecycle, stats) = (self.lifecycle, self.stats);
        self.no_messages.records = Records::empty(&options.fields);
        let (mut last_error, mut down_since) = (None, Instant::now());
        loop {
            let wait = stats.stalls.begin(SOURCE.into(), down_since);
            let connecting = self.connect(source, options, last_error.take());
            let reader = match lifecycle.run_until(Phase::Draining, connecting).await {
                Some(Ok(reader)) => reader,
                Some(Err(error)) => break lifecycle.send(Event::ConnectorFailed(error)),
                None => break,
            };
            drop(wait);
            lifecycle.send(Event::SourceConnected);

            stats.set_source_backlog(reader.backlog());
            let (connected, read_before) = (Instant::now(), stats.totals().read);
            let result = (lifecycle.run_until(Phase::Overdue, self.consume(reader))).await;
            stats.set_source_backlog(None);
            self.buffering
                .iter()
                .for_each(|it| it.set_source_blocked(true));
            let error = match result {
                Some(Ok(())) => break,
                Some(Err(error)) => error,
                None => ConnectorError::Transient("no answer within `stop.grace`".to_owned()),
            };
            if connected.elapsed() >= STABLE_AFTER || stats.totals().read > read_before {
                down_since = Instant::now();
            }
            self.connection_lost(&error);
            let rolling_back = lifecycle.run_until(Phase::Overdue, self.commit.roll_back());
            if let Some(Err(error)) = rolling_back.await {
                self.state_failed(error).ok();
            }
            last_error = Some(error).filter(|_| !self.have_sinks_failed());
        }
        self.batches = None;
        self.commit.finish().await;
    }

    async fn connect(
        &mut self,
        source: &mut dyn Source,
        options: &ReadOptions,
        last_error: Option<ConnectorError>,
    ) -> Result<Box<dyn SourceReader>, ConnectorError> {
        if let Some(error) = last_error {
            self.reconnect.connection_lost(error).await?;
        }
        let mut options = options.clone();
        loop {
            if let Some(stage) = &mut self.commit.transactions {
                options.transactions = None;
                options.transactions = Some(stage.connect().await?);
                // A commit may have taken effect after its connection was given up.
                self.taken = stage.committed_messages();
            }
            match source.connect(&options).await {
                Ok(reader) => {
                    self.reconnect.connected();
                    return Ok(reader);
                }
                Err(error) => self.reconnect.connect_failed(error).await?,
            }
        }
    }

    fn connection_lost(&mut self, error: &ConnectorError) {
        self.flush();
        let unsettled = self.commit.connection_lost();
        // Redelivered messages are counted when they arrive again.
        if !self.descriptor.volatile {
            self.taken -= unsettled;
        }
        self.check_message_limit();
        self.has_source_ended = false;
        match (
            self.lifecycle.has_reached(Phase::Draining),
            &self.commit.transactions,
        ) {
            (false, _) => {}
            (true, None) => {
                tracing::warn!("{SOURCE}: {error}; it may deliver finished messages again")
            }
            (true, Some(_)) if is_lasting(error) => {}
            (true, Some(_)) => tracing::warn!("{error}; the next run goes on from the last commit"),
        }
    }

    fn have_sinks_failed(&self) -> bool {
        (self.commit.transactions.as_ref()).is_some_and(|it| it.has_failed())
    }

    /// Ends the connection, and fails the step unless reconnecting may fix the error.
    fn transaction_failed(&self, error: ConnectorError) -> ConnectorError {
        if let Some(stage) = &self.commit.transactions
            && is_lasting(&error)
        {
            let explained = match stage.has_failed() {
                true => stage.explain(error.clone()),
                false => error.clone().context(SOURCE),
            };
            self.lifecycle.send(Event::ConnectorFailed(explained));
        }
        error
    }

    /// Serves one connection, until it fails or the step is done with it. Each turn works out how many
    /// messages may be read, and then handles one event.
    async fn consume(&mut self, mut reader: Box<dyn SourceReader>) -> Result<(), ConnectorError> {
        let lifecycle = self.lifecycle;
        let connecting = lifecycle.run_until(Phase::Draining, self.commit.connected(&mut *reader));
        (connecting.await.unwrap_or(Ok(()))).or_else(|error| self.state_failed(error))?;
        if self.commit.transactions.is_some() {
            // This fixes where a first run starts, as with `start = "latest"`.
            let committed = self.commit.commit_position(&mut *reader).await;
            committed.map_err(|error| self.transaction_failed(error))?;
            self.check_message_limit();
        }
        // Only time spent ready to read counts as idle.
        let mut idle_since = None;
        // The step is ending, and takes what its source can no longer turn away.
        let mut is_emptying = false;
        // A transient error that is returned once the in-flight batches are settled.
        let mut deferred_error = None;
        // The source may be waiting for the batches before this one to be settled.
        let mut awaited = 0;
        loop {
            if self.commit.unsettled() == 0
                && !lifecycle.has_reached(Phase::Draining)
                && let Some(error) = deferred_error.take()
            {
                if self.commit.transactions.is_some() {
                    // The error may have moved the position, as when a log was cut.
                    let committed = self.commit.commit_position(&mut *reader).await;
                    committed.map_err(|error| self.transaction_failed(error))?;
                }
                return close_in_time(reader).await.and(Err(error));
            }
            let state = self.commit.state.as_ref();
            let has_ended = state.map_or(self.has_source_ended, |it| it.has_closed_windows());
            // An ending step does not reconnect, so it must not end on work that may be rolled back.
            let may_end = !self.commit.may_roll_back();
            if self.batches.is_some() && has_ended && may_end {
                self.source_ended(&mut *reader).await?;
            }
            let (messages, bytes) = self.held();
            self.reservation.set(messages, bytes);
            let budget_freed = self.budget.freed();
            let is_over_budget = !self.reservation.may_grow();
            if is_over_budget {
                // The open batch may hold the only bytes that can be released.
                self.end_batch(&mut *reader).await?;
            }
            let (room, next_allowed) = match is_over_budget || deferred_error.is_some() {
                true => (0, None),
                false if is_emptying => (self.room(messages, bytes), None),
                false => self.limit_rate(self.room(messages, bytes)),
            };
            idle_since = (room > 0).then(|| idle_since.unwrap_or_else(Instant::now));
            let is_blocked = (room == 0 && next_allowed.is_none()) || reader.awaits_settlement();
            let routed = self.roll_sinks_for(if is_blocked { u64::MAX } else { awaited });
            let idle_limit = self.idle_limit().filter(|_| !is_emptying && may_end);
            let idle_deadline = idle_since.zip(idle_limit).map(|(since, it)| since + it.0);
            // Emptying goes on until the source ends, or until `stop.messages` is reached.
            let goes_on_emptying = is_emptying && self.remaining() > 0;
            let must_stop = self.batches.is_some() && !goes_on_emptying;
            let may_tick = self.batches.is_some() && self.batcher.count() == 0 && self.has_run();

            tokio::select! {
                biased;
                () = lifecycle.reached(Phase::Draining), if must_stop => {
                    let must_empty = self.descriptor.volatile || self.descriptor.is_listener;
                    if must_empty && self.has_run() && !is_emptying {
                        is_emptying = true;
                        reader.stop_reading();
                    } else {
                        is_emptying = false;
                        self.end_reading(&mut *reader).await?;
                    }
                }
                // There is no room until the sinks have connected, so work it out again then.
                () = lifecycle.reached(Phase::Running), if !lifecycle.has_reached(Phase::Running) => {}
                event = self.commit.next(may_tick, self.window.size()) => match event {
                    CommitEvent::Finished(settlement) => {
                        let before = self.commit.tracker().messages();
                        self.commit.settle_finished(&mut *reader, settlement).await?;
                        self.window.finished(before - self.commit.tracker().messages());
                        self.check_message_limit();
                    }
                    CommitEvent::DispatcherEnded => {
                        match self.commit.commit_all(&mut *reader).await {
                            Err(error) if self.commit.transactions.is_some() => {
                                return Err(self.transaction_failed(error));
                            }
                            committed => committed.or_else(|error| self.state_failed(error))?,
                        }
                        return close(reader, lifecycle).await;
                    }
                    CommitEvent::State(Ok(event)) => self.on_state_event(&mut *reader, event, idle_since).await?,
                    CommitEvent::State(Err(error)) => self.state_failed(error)?,
                    CommitEvent::Transaction(event) => {
                        let handled = self.on_transaction(&mut *reader, event).await;
                        handled.map_err(|error| self.transaction_failed(error))?;
                    }
                },
                Some(()) = routed => {}
                () = budget_freed, if is_over_budget => {}
                () = until(next_allowed) => {}
                () = until(self.batcher.deadline()) => self.end_batch(&mut *reader).await?,
                event = reader.read(room), if room > 0 => match event {
                    Ok(SourceEvent::Messages(messages)) => {
                        idle_since = None;
                        self.reconnect.reset_backoff();
                        if let Some(state) = &mut self.commit.state {
                            state.observe(&*reader, None, &messages);
                        }
                        self.accept(&mut *reader, messages).await?;
                    }
                    Ok(SourceEvent::Revoking) => {
                        self.end_batch(&mut *reader).await?;
                        awaited = self.commit.tracker().next_sequence();
                    }
                    Ok(SourceEvent::Assigned(shards)) => {
                        self.commit.state.iter_mut().for_each(|it| it.assigned(&shards));
                    }
                    Ok(SourceEvent::Releasing(shards)) => {
                        self.end_batch(&mut *reader).await?;
                        self.commit.state.iter_mut().for_each(|it| it.releasing(&shards));
                    }
                    // A source that was told to stop has not ended, so its windows stay open.
                    Ok(SourceEvent::End) if self.commit.state.is_some() && !is_emptying => {
                        self.end_batch(&mut *reader).await?;
                        self.commit.state.iter_mut().for_each(|it| it.source_ended());
                    }
                    Ok(SourceEvent::End) if self.commit.transactions.is_some() && !is_emptying => {
                        self.end_batch(&mut *reader).await?;
                        self.has_source_ended = true;
                    }
                    Ok(SourceEvent::End) => self.source_ended(&mut *reader).await?,
                    // Keep the connection, since earlier messages can perhaps still be settled.
                    Err(error) if is_lasting(&error) => {
                        lifecycle.send(Event::ConnectorFailed(error.context(SOURCE)));
                        self.end_reading(&mut *reader).await?;
                    }
                    // Settle before reconnecting, or the broker redelivers these messages.
                    Err(error) if self.descriptor.settles_after_error => {
                        deferred_error = Some(error);
                        self.end_batch(&mut *reader).await?;
                    }
                    Err(error) => return Err(error),
                },
                // This comes after `read`, so that the batch first takes all that has arrived.
                () = ready(()), if self.keeps_senders_waiting() => self.end_batch(&mut *reader).await?,
                () = until(idle_deadline) => match reader.backlog() {
                    Some(backlog) if !backlog.is_caught_up() => idle_since = None,
                    _ if self.commit.transactions.is_some() && self.batcher.count() > 0 => {
                        self.end_batch(&mut *reader).await?;
                    }
                    // The server may be silent only because so many messages are unsettled.
                    _ if self.buffering.is_some() && self.commit.tracker().messages() > 0 => {
                        (awaited, idle_since) = (self.commit.tracker().next_sequence(), None);
                    }
                    _ => {
                        let limit = idle_limit.unwrap_or_default();
                        lifecycle.send(Event::Exhausted(format!("no message came for {limit}")));
                    }
                },
            }
        }
    }

    async fn on_transaction(
        &mut self,
        reader: &mut dyn SourceReader,
        event: Result<TransactionEvent, ConnectorError>,
    ) -> Result<(), ConnectorError> {
        let before = self.commit.tracker().messages();
        self.commit.on_transaction(reader, event?).await?;
        (self.window).finished(before - self.commit.tracker().messages());
        self.check_message_limit();
        Ok(())
    }

    async fn on_state_event(
        &mut self,
        reader: &mut dyn SourceReader,
        event: StateEvent,
        idle_since: Option<Instant>,
    ) -> Result<(), ConnectorError> {
        match event {
            StateEvent::Tick | StateEvent::Observe => {
                let nothing = self.no_messages.clone();
                self.commit
                    .state
                    .iter_mut()
                    .for_each(|it| it.observe(reader, idle_since, &nothing));
                if matches!(event, StateEvent::Tick) {
                    self.dispatch(nothing);
                }
            }
            StateEvent::CommitStarted => self.commit.commit_started(),
            StateEvent::Committed => {
                self.commit.committed(reader).await?;
                self.check_message_limit();
            }
        }
        Ok(())
    }

    /// Returns an error that reconnecting may fix. Any other fails the step.
    fn state_failed(&self, error: ConnectorError) -> Result<(), ConnectorError> {
        if !is_lasting(&error) {
            return Err(error);
        }
        self.lifecycle
            .send(Event::ConnectorFailed(error.context(STATE)));
        Ok(())
    }

    async fn source_ended(&mut self, reader: &mut dyn SourceReader) -> Result<(), ConnectorError> {
        self.lifecycle
            .send(Event::Exhausted(SOURCE_ENDED.to_owned()));
        self.end_reading(reader).await
    }

    fn has_run(&self) -> bool {
        self.lifecycle.get(|state| state.has_run)
    }
}

/// Whether reconnecting will not fix it.
fn is_lasting(error: &ConnectorError) -> bool {
    matches!(
        error,
        ConnectorError::Permanent(_) | ConnectorError::NeedsOperator(_)
    )
}

async fn close(reader: Box<dyn SourceReader>, lifecycle: &Lifecycle) -> Result<(), ConnectorError> {
    if let Closed::RestartUnsafe(risk) = close_in_time(reader).await? {
        lifecycle.send(Event::RestartUnsafe(risk));
    }
    Ok(())
}
