//! A planned step, and how its stages are started and joined.

use std::sync::Arc;

use futures::future::{OptionFuture, join};
use tokio::{runtime::Handle, sync::mpsc::unbounded_channel};
use tokio_util::sync::CancellationToken;
use weir_core::{
    ChangelogAccess, ConnectorError, GapReporter, OpenChangelog, PositionStore, ReadOptions, Sink,
    Source, SourceDescriptor, records::Field,
};
use weir_manifest::{Ack, Manifest, Problem};
use weir_state::{StateMemory, Store};

use crate::{
    commit::{CommitStage, save_periodically},
    dead_letter::DeadLetterEncoder,
    dispatcher::Dispatcher,
    lifecycle::{Event, Lifecycle, Phase, StepOutcome, StopTimer},
    limits::BatchLimits,
    lookup::Lookups,
    sink::{Buffering, Destination, ErrorPolicy, RouteInfo, Router, SinkTasks},
    source::{MemoryBudget, SourceTask},
    state::{STATE, StateDriver, StatePlan},
    stats::Stats,
    transaction::{BatchWriter, SinkChangelog, TransactionPlan, TransactionStage},
    transform::{ActiveGraph, TransformStage},
};

pub struct Step {
    pub manifest: Manifest,
    /// The fields that the child gets.
    pub input: Vec<Field>,
    /// One for each `[[downstream]]`.
    pub routes: Vec<RouteInfo>,
    pub limits: BatchLimits,
    pub warnings: Vec<Problem>,
    /// The caller may replace this before the run, to go on counting where an earlier run stopped.
    pub stats: Arc<Stats>,
    /// The caller may replace this before the run, with one that several steps share.
    pub budget: Arc<MemoryBudget>,
    pub graph: Arc<ActiveGraph>,
    pub lookups: Lookups,
    /// The caller may change this before the run.
    pub state_memory: StateMemory,
    /// The caller may set this before the run, to keep the state there and not on disk.
    pub store: Option<Arc<dyn Store>>,
    pub(crate) state: Option<StatePlan>,
    pub(crate) transactions: Option<TransactionPlan>,
    pub(crate) is_redrive: bool,
    /// In a redrive with state: the step's own source, for its changelog.
    pub(crate) own_source: Option<Box<dyn Source>>,
    pub(crate) source: Box<dyn Source>,
    pub(crate) read_options: ReadOptions,
    /// One for each leaf of the graph.
    pub(crate) destinations: Vec<Destination<Box<dyn Sink>>>,
    pub(crate) dead_letter: Option<(Box<dyn Sink>, DeadLetterEncoder)>,
}

impl Step {
    pub fn descriptor(&self) -> &SourceDescriptor {
        self.source.descriptor()
    }

    /// `None` for a step without keyed state.
    pub fn state_plan(&self) -> Option<&StatePlan> {
        self.state.as_ref()
    }

    /// `None` unless the step delivers exactly once.
    pub fn transaction_plan(&self) -> Option<&TransactionPlan> {
        self.transactions.as_ref()
    }

    /// Makes an exactly-once step forget how far it has read. It must not be running.
    pub async fn forget_positions(self) -> Result<(), ConnectorError> {
        let forgetting = self.transactions.map(TransactionPlan::forget_positions);
        OptionFuture::from(forgetting).await.unwrap_or(Ok(()))
    }

    /// See [`Source::open_changelog`]. It has the state if that is in the sinks' database.
    pub async fn open_changelog(
        &mut self,
        access: ChangelogAccess,
    ) -> Result<Option<OpenChangelog>, ConnectorError> {
        let of_source = self.source.open_changelog(access).await?;
        match self.transactions.as_ref().and_then(|it| it.database()) {
            Some(database) => SinkChangelog::open(database, access, of_source)
                .await
                .map(Some),
            None => Ok(of_source),
        }
    }

    /// Whether the child's field is a member of the body, and not one of the source's fields.
    pub fn is_from_body(&self, field: &str) -> bool {
        self.graph.current().decoder.has_pointer(field)
    }

    /// The description of the sink for dead letters.
    pub fn dead_letter(&self) -> Option<String> {
        let (sink, _) = self.dead_letter.as_ref()?;
        Some(sink.description())
    }

    /// Runs the step to its end. Cancelling `shutdown` asks for a clean stop.
    ///
    /// Children run on `workers`, so that a busy one cannot delay a connection's heartbeat.
    pub async fn run(self, workers: Handle, shutdown: CancellationToken) -> StepOutcome {
        let Self {
            manifest,
            limits,
            stats,
            mut source,
            mut read_options,
            ..
        } = self;
        stats.repeated_failures.begin_run();
        let gap_stats = stats.clone();
        read_options.gaps = GapReporter::new(move |missed| gap_stats.add_gap(missed));
        let descriptor = source.descriptor().clone();
        let must_finish_all = manifest.batch.ack == Ack::Received || descriptor.volatile;

        let lifecycle = Lifecycle::default();
        let timer = StopTimer::new(manifest.stop.clone(), lifecycle.clone(), shutdown);
        let timer = Arc::new(timer);

        // Batches go from the source to the dispatcher, and settlements from there to the commit stage.
        let (batches, batch_receiver) = unbounded_channel();
        let (settlements, settlement_receiver) = unbounded_channel();

        let buffering = Buffering::new(limits.buffer_size, read_options.prefetch);
        let mut sinks = SinkTasks::new(
            lifecycle.clone(),
            timer.clone(),
            stats.clone(),
            buffering.clone(),
        );
        let (dead_letter_sink, dead_letter) = self.dead_letter.unzip();
        let leaves = self.destinations.iter().enumerate();
        let leaves = leaves.filter_map(|(leaf, it)| Some((it.sink()?, Some(leaf))));
        let all_sinks = leaves.chain(dead_letter_sink.iter().map(|it| (it, None)));
        let writer = BatchWriter {
            sinks: all_sinks.map(|it| (it.0.description(), it.1)).collect(),
            stats: stats.clone(),
            workers: workers.clone(),
        };
        let mut spawn = |sink| self.transactions.is_none().then(|| sinks.spawn(sink));
        let destinations = self.destinations.into_iter().map(|it| it.map(&mut spawn));
        let destinations = destinations.collect();
        let policy = ErrorPolicy {
            dead_letter,
            dead_letter_sink: dead_letter_sink.and_then(spawn),
            errors: manifest.errors.clone(),
            position_unit: descriptor.position_unit,
            is_listener: descriptor.is_listener,
            is_transactional: descriptor.transactional,
        };
        let transform = TransformStage::new(
            self.graph,
            stats.clone(),
            workers,
            limits.concurrency,
            manifest.batch.ordered,
        );
        let mut router = Router::new(destinations, policy);
        let transactions = self.transactions.map(|plan| (plan, router.stage()));
        let dispatcher = Dispatcher::new(
            &lifecycle,
            &stats,
            transform,
            router,
            settlements,
            must_finish_all,
            buffering.clone(),
        );
        let positions = &read_options.positions;
        // Such a step saves its position only with its state or its records.
        let saved = if self.state.is_some() || transactions.is_some() {
            PositionStore::default()
        } else {
            positions.clone()
        };
        let mut commit = CommitStage::new(manifest.batch.ack, settlement_receiver, saved.clone());
        let reading = async {
            if let Some(plan) = self.state {
                let (store, memory, stats) = (self.store.clone(), self.state_memory, stats.clone());
                match StateDriver::open(plan, store, memory, self.own_source, positions, stats)
                    .await
                {
                    Ok(state) => commit.state = Some(state),
                    Err(error) => lifecycle.send(Event::ConnectorFailed(error.context(STATE))),
                }
            }
            if let Some((plan, channels)) = transactions
                && !lifecycle.has_reached(Phase::Draining)
            {
                let (point, store) = (plan.point, commit.state.as_ref().map(|it| it.store()));
                let source = (!self.is_redrive).then_some((&descriptor, positions));
                // A redrive must not be a second writer of the state.
                let access = (self.is_redrive && store.is_some()).then_some(ChangelogAccess::Write);
                match plan.into_server(store.or(self.store)).await {
                    Ok(server) => {
                        let stage =
                            TransactionStage::new(server, point, writer, source, access, channels);
                        commit.transactions = Some(stage);
                    }
                    Err(error) => lifecycle.send(Event::ConnectorFailed(error.context(STATE))),
                }
            }
            // The source connects only afterwards, so that it holds no message during the wait.
            let first_connect = manifest.errors.first_connect.nonzero();
            let following = self.lookups.load(&lifecycle, &stats, first_connect).await;
            let task = SourceTask::new(
                &lifecycle,
                &stats,
                &self.budget,
                &manifest,
                limits,
                descriptor,
                batches,
                commit,
                following,
                buffering,
            );
            task.run(&mut *source, &read_options).await;
        };

        let dispatching = async {
            tokio::select! {
                biased;
                () = timer.batches_overdue(must_finish_all.then_some(&stats)) => {}
                () = dispatcher.run(batch_receiver) => {}
            }
            timer.expire_source_grace().await;
            std::future::pending().await
        };
        // Only the first arm ever completes. The source task outlives the dispatcher, to settle its
        // batches.
        tokio::select! {
            biased;
            _ = join(sinks.connected(), reading) => {}
            () = dispatching => {}
            never = save_periodically(&saved, &lifecycle) => match never {},
            never = stats.stalls.log() => match never {},
        }
        lifecycle.send(Event::SourceClosed);
        sinks.join().await;

        lifecycle.get(|state| state.outcome())
    }
}
