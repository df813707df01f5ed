//! Gathers finished batches, and takes them through one transaction at a time.

use std::{sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, OptionFuture},
};
use serde_json::Value as Json;
use tokio::{
    sync::mpsc::{UnboundedReceiver, UnboundedSender},
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;
use weir_core::{
    ChangelogAccess, ConnectorError, PositionStore, Positions, ShardChanges, SourceDescriptor,
    SourceReader, TransactionalServer, Transactions, blocking,
};
use weir_state::{Store, commit_to_changelog};

use super::{
    BatchWriter, CommitPoint, SinkChangelog,
    resume::{self, DELIVERS_AGAIN, WHOLE_SOURCE},
};
use crate::{
    commit::Settlement,
    reconnect::Reconnect,
    sink::{Delivered, StagedBatch},
    stats::Totals,
    timeouts::reached,
};

/// Transactions begin this far apart, unless more has gathered than the step should hold.
const INTERVAL: Duration = Duration::from_millis(100);
const MAX_GATHERED_BYTES: usize = 8 << 20;

/// How often to look for a position that has moved without any message, and to copy the position to
/// the checkpoint.
const SLOW_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct TransactionStage {
    server: Box<dyn TransactionalServer>,
    point: CommitPoint,
    /// How logs and errors name the sinks.
    name: Arc<str>,
    reconnect: Reconnect,
    writer: Arc<BatchWriter>,
    positions: PositionStore,
    stores_position: bool,
    /// The source is one sequence, which the stage claims for it.
    claims_source: bool,
    access: Option<ChangelogAccess>,
    connection: Option<Arc<dyn Transactions>>,
    /// Why the last connection ended, if the sinks were the cause.
    failure: Option<ConnectorError>,
    batches: UnboundedReceiver<StagedBatch>,
    outcomes: UnboundedSender<Delivered>,
    gathered: Vec<StagedBatch>,
    /// The outcomes of the batches in the open transaction.
    written: Vec<Delivered>,
    written_messages: usize,
    /// A commit that failed, but may have taken effect: its messages, and what they add to the counts.
    in_doubt: Option<(usize, Vec<Totals>)>,
    committed_messages: usize,
    has_records: bool,
    running: Option<Running>,
    /// A batch has failed the step, so no later one is written.
    is_cut_off: bool,
    committed: Positions,
    last_start: Instant,
    next_copy: Instant,
}

enum Running {
    Write(AbortOnDropHandle<WriteResult>),
    Commit(AbortOnDropHandle<Result<(), ConnectorError>>),
}

/// The batches that were not written, and the result of [`BatchWriter::write`].
type WriteResult = (
    Vec<StagedBatch>,
    Result<(Vec<Delivered>, bool), ConnectorError>,
);

pub(crate) enum TransactionEvent {
    /// These batches are in the open transaction, which is to be committed now. There may be none.
    Written(Vec<Settlement>),
    Committed,
}

impl TransactionStage {
    /// `source` is `None` in a redrive, which leaves the position of the step's source alone.
    pub fn new(
        server: Box<dyn TransactionalServer>,
        point: CommitPoint,
        writer: BatchWriter,
        source: Option<(&SourceDescriptor, &PositionStore)>,
        access: Option<ChangelogAccess>,
        (batches, outcomes): (UnboundedReceiver<StagedBatch>, UnboundedSender<Delivered>),
    ) -> Self {
        let sinks = Vec::from_iter(writer.sinks.iter().map(|it| &*it.0));
        let name = match sinks[..] {
            [only] => format!("the sink ({only})"),
            _ => format!("the sinks ({} and {} more)", sinks[0], sinks.len() - 1),
        };
        let stored = source.filter(|it| it.0.stores_position);
        Self {
            server,
            point,
            name: name.as_str().into(),
            reconnect: Reconnect::new(name, None),
            writer: Arc::new(writer),
            positions: stored.map(|it| it.1.clone()).unwrap_or_default(),
            stores_position: stored.is_some(),
            claims_source: source.is_some_and(|it| !it.0.has_offsets),
            access,
            connection: None,
            failure: None,
            batches,
            outcomes,
            gathered: Vec::new(),
            written: Vec::new(),
            written_messages: 0,
            in_doubt: None,
            committed_messages: 0,
            has_records: false,
            running: None,
            is_cut_off: false,
            committed: Positions::new(),
            last_start: Instant::now(),
            next_copy: Instant::now(),
        }
    }

    /// Connects anew, for as long as it takes, and has the source go on from the last commit.
    pub async fn connect(&mut self) -> Result<Arc<dyn Transactions>, ConnectorError> {
        let stats = self.writer.stats.clone();
        let _wait = stats.stalls.begin(self.name.clone(), Instant::now());
        self.connection = None;
        if let Some(error) = self.failure.take() {
            self.reconnect.connection_lost(error).await?;
        }
        loop {
            let connecting = async {
                let transactions = self.server.connect(self.access).await?;
                let home = self.server.description();
                let claiming = resume::claim(&*transactions, &self.positions, &home);
                let claimed = OptionFuture::from(self.claims_source.then_some(claiming)).await;
                Ok((claimed.transpose()?.flatten(), transactions))
            };
            match connecting.await {
                Ok((claimed, transactions)) => {
                    self.reconnect.connected();
                    if let Some((messages, totals)) = self.in_doubt.take()
                        && claimed.is_some_and(|it| Some(&it) == self.committed.get(WHOLE_SOURCE))
                    {
                        self.committed_messages += messages;
                        totals.into_iter().for_each(|it| stats.add(it));
                    }
                    self.committed.clear();
                    return Ok(self.connection.insert(transactions).clone());
                }
                Err(error) => self.reconnect.connect_failed(error).await?,
            }
        }
    }

    pub fn connection(&self) -> Option<Arc<dyn Transactions>> {
        self.connection.clone()
    }

    /// How many messages this run is known to have committed.
    pub fn committed_messages(&self) -> usize {
        self.committed_messages
    }

    /// Whether the sinks ended the last connection, and so wait before the next one themselves.
    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Whether the reader must settle messages before their positions are known.
    pub fn settles_first(&self, reader: &dyn SourceReader) -> bool {
        self.stores_position || reader.changelog().is_some()
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_none()
    }

    /// Waits for a write or a commit to end. A write begins at once if `enough` messages have gathered.
    /// Cancel-safe.
    pub async fn next(&mut self, enough: usize) -> Result<TransactionEvent, ConnectorError> {
        loop {
            let due = (self.is_idle() && !self.is_cut_off).then(|| self.next_start(enough));
            tokio::select! {
                biased;
                Some(ended) = finished(&mut self.running) => return self.ended(ended),
                Some(batch) = self.batches.recv() => self.gathered.push(batch),
                () = reached(due) => self.start_write(),
            }
        }
    }

    /// Starts to commit the open transaction. `count` of its messages are not settled yet, and `state`
    /// is the step's store with the changes to it.
    pub fn start_commit(
        &mut self,
        reader: &dyn SourceReader,
        count: usize,
        state: Option<(Arc<dyn Store>, Vec<ShardChanges>)>,
    ) -> Result<(), ConnectorError> {
        let Some(transactions) = self.connection() else {
            return Ok(());
        };
        let mut positions = reader.positions(count)?;
        let mut stored = None;
        if let Some((source, snapshot)) = self.positions.snapshot() {
            let position = snapshot().map_err(|it| ConnectorError::Permanent(it.to_string()))?;
            stored = Some((source, position));
        }
        if self.claims_source {
            let whole = (stored.clone()).map_or(Json::Null, |it| resume::encode(it.0, it.1));
            positions.insert(WHOLE_SOURCE.to_owned(), whole);
        }
        let has_work = std::mem::take(&mut self.has_records)
            || state.as_ref().is_some_and(|it| !it.1.is_empty())
            || (!positions.is_empty() && positions != self.committed);
        self.committed.clone_from(&positions);
        let committing =
            has_work.then(|| self.commit(transactions.clone(), reader, positions, state));
        let checkpoint = self.positions.checkpoint().cloned();
        let is_due = self.written.is_empty() || Instant::now() >= self.next_copy;
        let durable = (stored.as_ref()).map(|it| (self.positions.clone(), it.1.clone()));
        let copy = checkpoint.zip(stored).filter(|_| is_due);
        if copy.is_some() {
            self.next_copy = Instant::now() + SLOW_INTERVAL;
        }
        let (stats, name) = (self.writer.stats.clone(), self.name.clone());
        let running = async move {
            let _wait = stats.stalls.begin(name, Instant::now());
            OptionFuture::from(committing).await.transpose()?;
            if let Some((positions, position)) = durable {
                positions.set_durable(&position);
            }
            transactions.roll_files(false).await?;
            let Some((checkpoint, (source, position))) = copy else {
                return Ok(());
            };
            blocking(move || match checkpoint.read()? {
                Some(it) if it.1 == position && checkpoint.is_copy()? => Ok(()),
                _ => checkpoint.save_copy(&source, &position),
            })
            .await
        };
        let task = tokio::spawn(running.in_current_span());
        self.running = Some(Running::Commit(AbortOnDropHandle::new(task)));
        Ok(())
    }

    /// After the step's last commit: finishes its rolled files.
    pub async fn finish_files(&mut self) -> Result<(), ConnectorError> {
        let Some(transactions) = self.connection() else {
            return Ok(());
        };
        let rolled = transactions.roll_files(true).await;
        // The step does not connect again, so it must not end as if the files were there.
        let rolled = rolled.map_err(|error| ConnectorError::Permanent(error.to_string()));
        rolled.inspect_err(|error| self.failure = Some(error.clone()))
    }

    /// Waits for the running write or commit. `None` if there is none.
    pub async fn finish_running(&mut self) -> Option<Result<TransactionEvent, ConnectorError>> {
        finished(&mut self.running).await.map(|it| self.ended(it))
    }

    /// Once a connection has ended and nothing is running: rolls back what is not committed. From then
    /// on, [`Self::abandon_all`] must run until no batch is left.
    pub fn disconnect(&mut self) {
        (self.connection, self.has_records, self.written_messages) = (None, false, 0);
        for delivered in self.written.drain(..) {
            self.outcomes.send(delivered.undone()).ok();
        }
    }

    /// Tells the dispatcher that each batch stays in the source. It never returns.
    pub async fn abandon_all(&mut self) -> std::convert::Infallible {
        loop {
            for batch in self.gathered.drain(..) {
                self.outcomes.send(batch.abandon()).ok();
            }
            match self.batches.recv().await {
                Some(batch) => self.gathered.push(batch),
                None => std::future::pending().await,
            }
        }
    }

    /// Puts the sinks' name before an error of theirs.
    pub fn explain(&self, error: ConnectorError) -> ConnectorError {
        error.context(&self.name)
    }

    fn next_start(&self, enough: usize) -> Instant {
        // A batch without messages closes windows, and the next such one waits for it.
        let is_urgent = count(&self.gathered) >= enough.max(1)
            || self.gathered.iter().map(StagedBatch::bytes).sum::<usize>() >= MAX_GATHERED_BYTES
            || self.gathered.iter().any(|it| it.count() == 0);
        match self.gathered.is_empty() {
            true => self.last_start + SLOW_INTERVAL,
            false if is_urgent => self.last_start,
            false => self.last_start + INTERVAL,
        }
    }

    fn start_write(&mut self) {
        self.last_start = Instant::now();
        let Some(transactions) = self.connection() else {
            return;
        };
        let (writer, name) = (self.writer.clone(), self.name.clone());
        let mut batches = std::mem::take(&mut self.gathered);
        self.written_messages = count(&batches);
        let writing = async move {
            let _wait = writer.stats.stalls.begin(name, Instant::now());
            let written = writer.write(&*transactions, &mut batches).await;
            (batches, written)
        };
        let task = tokio::spawn(writing.in_current_span());
        self.running = Some(Running::Write(AbortOnDropHandle::new(task)));
    }

    fn ended(&mut self, ended: Ended) -> Result<TransactionEvent, ConnectorError> {
        let event = match ended {
            Ended::Write((left, written)) => {
                self.written_messages -= count(&left);
                self.gathered.splice(..0, left);
                written.map(|(mut written, has_records)| {
                    self.has_records = has_records;
                    self.is_cut_off |= written.iter().any(|it| it.failure.is_some());
                    let settlements = written.iter_mut().flat_map(|it| it.settlement.take());
                    let event = TransactionEvent::Written(settlements.collect());
                    self.written = written;
                    event
                })
            }
            Ended::Commit(Err(error)) => {
                let totals = self.written.iter().map(|it| it.totals).collect();
                self.in_doubt = Some((self.written_messages, totals));
                Err(error)
            }
            Ended::Commit(Ok(())) => {
                self.committed_messages += std::mem::take(&mut self.written_messages);
                if !self.written.is_empty() {
                    self.reconnect.reset_backoff();
                    self.positions.forbid_start_over(DELIVERS_AGAIN);
                }
                for delivered in self.written.drain(..) {
                    self.outcomes.send(delivered).ok();
                }
                Ok(TransactionEvent::Committed)
            }
        };
        event.inspect_err(|error| self.failure = Some(error.clone()))
    }

    fn commit(
        &self,
        transactions: Arc<dyn Transactions>,
        reader: &dyn SourceReader,
        positions: Positions,
        state: Option<(Arc<dyn Store>, Vec<ShardChanges>)>,
    ) -> BoxFuture<'static, Result<(), ConnectorError>> {
        let of_source = reader.changelog();
        let committing = match (self.point, state, &of_source) {
            (CommitPoint::Source, Some((store, changes)), Some(changelog)) => {
                return commit_to_changelog(store, &**changelog, changes).boxed();
            }
            (CommitPoint::Database, Some((store, changes)), _) => {
                let changelog = SinkChangelog::new(transactions, positions);
                commit_to_changelog(store, &changelog, changes).boxed()
            }
            (_, state, _) => {
                let changes = Arc::new(state.map(|it| it.1).unwrap_or_default());
                async move { transactions.commit(changes, positions).await.map(drop) }.boxed()
            }
        };
        // The source's server gets a copy of the offsets, for those who watch its lag.
        let copying = of_source.map(|it| it.commit(Arc::default()));
        async move {
            committing.await?;
            let copied = OptionFuture::from(copying).await;
            copied.transpose().map(drop)
        }
        .boxed()
    }
}

fn count(batches: &[StagedBatch]) -> usize {
    batches.iter().map(StagedBatch::count).sum()
}

enum Ended {
    Write(WriteResult),
    Commit(Result<(), ConnectorError>),
}

/// `None` if nothing is running. Cancel-safe.
async fn finished(running: &mut Option<Running>) -> Option<Ended> {
    let panicked = |it: tokio::task::JoinError| ConnectorError::Permanent(it.to_string());
    let ended = match running.as_mut()? {
        Running::Write(task) => {
            Ended::Write((task.await).unwrap_or_else(|it| (Vec::new(), Err(panicked(it)))))
        }
        Running::Commit(task) => Ended::Commit(task.await.map_err(panicked).flatten()),
    };
    *running = None;
    Some(ended)
}
