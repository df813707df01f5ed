//! The one place that decides when a message is acknowledged.

use futures::future::OptionFuture;
use tokio::sync::mpsc::UnboundedReceiver;
use weir_core::{ConnectorError, Disposition, Messages, PositionStore, SourceReader};
use weir_manifest::Ack;

use super::{
    checkpoint::save_finally,
    tracker::{AckTracker, DispositionRun, Prefix, Receipt, Settlement},
};
use crate::{
    state::{STATE, StateDriver, StateEvent},
    timeouts::with_source_timeout,
    transaction::{TransactionEvent, TransactionStage},
};

/// The source task drives this, because it owns the connection that acknowledgements go through.
pub(crate) struct CommitStage {
    ack: Ack,
    tracker: AckTracker,
    settlements: UnboundedReceiver<Settlement>,
    positions: PositionStore,
    /// Messages that were read on the current connection and are not settled.
    unsettled: usize,
    pub state: Option<StateDriver>,
    pub transactions: Option<TransactionStage>,
    /// Messages that the reader has settled for the running transaction, which may yet fail.
    unconfirmed: usize,
    /// Finished messages that are acknowledged once their state is committed: by the next commit, and
    /// by the running one.
    uncommitted: Vec<DispositionRun>,
    committing: Vec<DispositionRun>,
}

pub(crate) enum CommitEvent {
    Finished(Settlement),
    DispatcherEnded,
    State(Result<StateEvent, ConnectorError>),
    Transaction(Result<TransactionEvent, ConnectorError>),
}

impl CommitStage {
    pub fn new(
        ack: Ack,
        settlements: UnboundedReceiver<Settlement>,
        positions: PositionStore,
    ) -> Self {
        Self {
            ack,
            tracker: AckTracker::default(),
            settlements,
            positions,
            unsettled: 0,
            state: None,
            transactions: None,
            unconfirmed: 0,
            uncommitted: Vec::new(),
            committing: Vec::new(),
        }
    }

    pub fn unsettled(&self) -> usize {
        self.unsettled + self.unconfirmed
    }

    /// Whether a lost connection could take back any finished work.
    pub fn may_roll_back(&self) -> bool {
        let is_busy = |it: &TransactionStage| !it.is_idle() || self.tracker.batches() > 0;
        self.transactions.as_ref().is_some_and(is_busy)
    }

    /// The finished messages that wait for a commit of the state.
    pub fn awaiting_commit(&self) -> usize {
        self.uncommitted
            .iter()
            .chain(&self.committing)
            .map(|run| run.count)
            .sum()
    }

    /// The batches that are in flight.
    pub fn tracker(&self) -> &AckTracker {
        &self.tracker
    }

    /// Notes that `count` messages were read. `ack = "received"` acknowledges them here.
    pub async fn received(
        &mut self,
        reader: &mut dyn SourceReader,
        count: usize,
    ) -> Result<(), ConnectorError> {
        self.unsettled += count;
        match self.ack {
            Ack::Received => self.settle(reader, count, Disposition::Acknowledge).await,
            Ack::Completed => Ok(()),
        }
    }

    /// Call this for every batch, in source order.
    pub fn track(&mut self, batch: &Messages) -> Receipt {
        self.tracker.track(batch.count(), batch.records.bytes())
    }

    /// Call this before reading from a new connection.
    pub async fn connected(&mut self, reader: &mut dyn SourceReader) -> Result<(), ConnectorError> {
        let transactions = self.transactions.as_ref().and_then(|it| it.connection());
        match &mut self.state {
            Some(state) => state.connected(reader, transactions).await,
            None => Ok(()),
        }
    }

    /// `may_tick` says that no batch is open, and that one may be dispatched. `window` is how many
    /// messages the step may hold. Cancel-safe.
    pub async fn next(&mut self, may_tick: bool, window: usize) -> CommitEvent {
        let may_tick = may_tick && self.tracker.batches() == 0 && !self.may_roll_back();
        if let Some(state) = self.state.as_mut().filter(|_| may_tick) {
            state.release_if_committed();
        }
        let state = OptionFuture::from(self.state.as_mut().map(|it| it.next(may_tick)));
        // Half of the window is written while the other half gathers.
        let transaction = self.transactions.as_mut().map(|it| it.next(window / 2));
        tokio::select! {
            biased;
            Some(event) = OptionFuture::from(transaction) => CommitEvent::Transaction(event),
            Some(event) = state => CommitEvent::State(event),
            settlement = self.settlements.recv() => {
                settlement.map_or(CommitEvent::DispatcherEnded, CommitEvent::Finished)
            }
        }
    }

    /// Has what is written committed, and acknowledges what is committed.
    pub async fn on_transaction(
        &mut self,
        reader: &mut dyn SourceReader,
        event: TransactionEvent,
    ) -> Result<(), ConnectorError> {
        let TransactionEvent::Written(settlements) = event else {
            self.unconfirmed = 0;
            self.state.iter_mut().for_each(|it| it.changes_committed());
            return self.committed(reader).await;
        };
        (settlements.into_iter()).for_each(|it| self.record(reader, it));
        self.committing = self.take_finished();
        if (self.transactions.as_ref()).is_some_and(|it| it.settles_first(reader)) {
            let count = self.awaiting_commit();
            self.committed(reader).await?;
            self.unconfirmed = count;
        }
        let count = self.awaiting_commit();
        let changes = self.state.as_mut().map(|it| it.take_changes());
        let stage = self.transactions.as_mut();
        stage.map_or(Ok(()), |it| it.start_commit(reader, count, changes))
    }

    /// Ends the running transaction, and then commits the source's position as it is.
    pub async fn commit_position(
        &mut self,
        reader: &mut dyn SourceReader,
    ) -> Result<(), ConnectorError> {
        self.finish_transaction(reader).await?;
        let nothing = TransactionEvent::Written(Vec::new());
        self.on_transaction(reader, nothing).await?;
        self.finish_transaction(reader).await
    }

    async fn finish_transaction(
        &mut self,
        reader: &mut dyn SourceReader,
    ) -> Result<(), ConnectorError> {
        while let Some(stage) = &mut self.transactions
            && let Some(event) = stage.finish_running().await
        {
            self.on_transaction(reader, event?).await?;
        }
        Ok(())
    }

    pub fn commit_started(&mut self) {
        self.committing.append(&mut self.uncommitted);
    }

    pub async fn committed(&mut self, reader: &mut dyn SourceReader) -> Result<(), ConnectorError> {
        let runs = std::mem::take(&mut self.committing);
        self.settle_all(reader, runs).await
    }

    /// Commits the state of every finished message, before the source is closed.
    pub async fn commit_all(
        &mut self,
        reader: &mut dyn SourceReader,
    ) -> Result<(), ConnectorError> {
        if self.transactions.is_some() {
            self.commit_position(reader).await?;
        }
        if let Some(stage) = &mut self.transactions {
            return stage.finish_files().await;
        }
        if let Some(state) = &mut self.state
            && state.commit_all().await?
        {
            self.commit_started();
            self.committed(reader).await?;
        }
        Ok(())
    }

    /// After a lost connection: waits for the batches in flight, and takes the state and the sinks back
    /// to where the next connection starts.
    pub async fn roll_back(&mut self) -> Result<(), ConnectorError> {
        if let Some(stage) = &mut self.transactions {
            if let Some(Ok(TransactionEvent::Written(unused))) = stage.finish_running().await {
                unused.into_iter().for_each(|it| self.tracker.record(it));
            }
            stage.disconnect();
            self.take_finished();
        }
        while (self.state.is_some() || self.transactions.is_some()) && self.tracker.batches() > 0 {
            let abandoning = self.transactions.as_mut().map(|it| it.abandon_all());
            let settlement = tokio::select! {
                Some(never) = OptionFuture::from(abandoning) => match never {},
                settlement = self.settlements.recv() => settlement,
            };
            let Some(settlement) = settlement else { break };
            self.tracker.record(settlement);
            self.take_finished();
        }
        (self.uncommitted, self.committing) = Default::default();
        match &mut self.state {
            Some(state) => state.disconnected().await,
            None => Ok(()),
        }
    }

    /// Records `settlement` and any others that are waiting, and settles each finished message
    /// that has no unfinished one before it.
    pub async fn settle_finished(
        &mut self,
        reader: &mut dyn SourceReader,
        settlement: Settlement,
    ) -> Result<(), ConnectorError> {
        self.record(reader, settlement);
        while let Ok(settlement) = self.settlements.try_recv() {
            self.record(reader, settlement);
        }
        let runs = self.take_finished();
        match &self.state {
            Some(state) if state.plan.acknowledges_after_commit => self.uncommitted.extend(runs),
            _ if self.ack == Ack::Completed => self.settle_all(reader, runs).await?,
            _ => {}
        }
        Ok(())
    }

    /// Returns how many messages were unsettled, which a durable source will redeliver.
    pub fn connection_lost(&mut self) -> usize {
        self.tracker.connection_lost();
        std::mem::take(&mut self.unsettled) + std::mem::take(&mut self.unconfirmed)
    }

    /// Once the source is closed: waits for the dispatcher to end, and saves the position.
    pub async fn finish(mut self) {
        self.transactions = None;
        while let Some(settlement) = self.settlements.recv().await {
            self.tracker.record(settlement);
        }
        self.tracker.take_finished_prefix();
        if self.ack == Ack::Received && self.tracker.messages() > 0 {
            tracing::error!(
                "{} messages were acknowledged on receipt and not delivered; \
                 `ack = \"completed\"` would have left them in the source",
                self.tracker.messages()
            );
        }
        match self.state.map(StateDriver::close) {
            Some(closing) => closing
                .await
                .unwrap_or_else(|error| tracing::warn!("{STATE}: {error}")),
            None => save_finally(&self.positions).await,
        }
    }

    fn record(&mut self, reader: &mut dyn SourceReader, mut settlement: Settlement) {
        if !settlement.failures.is_empty() {
            reader.report_failures(std::mem::take(&mut settlement.failures));
        }
        self.tracker.record(settlement);
    }

    /// Hands the finished prefix's changes to the state, and returns its dispositions.
    fn take_finished(&mut self) -> Vec<DispositionRun> {
        let Prefix { runs, changes } = self.tracker.take_finished_prefix();
        if let Some(state) = &mut self.state {
            for (changes, is_live) in changes {
                // The messages of a lost connection come again, unless the source is volatile.
                if is_live || state.plan.is_volatile {
                    state.settled(changes);
                }
            }
        }
        runs
    }

    async fn settle_all(
        &mut self,
        reader: &mut dyn SourceReader,
        runs: Vec<DispositionRun>,
    ) -> Result<(), ConnectorError> {
        for run in runs {
            self.settle(reader, run.count, run.disposition).await?;
        }
        Ok(())
    }

    async fn settle(
        &mut self,
        reader: &mut dyn SourceReader,
        count: usize,
        disposition: Disposition,
    ) -> Result<(), ConnectorError> {
        with_source_timeout(reader.settle(count, disposition)).await?;
        self.unsettled -= count;
        Ok(())
    }
}
