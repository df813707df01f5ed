//! Implements [`Child`]: runs each batch in an instance of the component, under the time limit.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use async_trait::async_trait;
use serde_json::{Map, Value as Json};
use tokio::sync::mpsc;
use weir_core::{
    CallKind, Child, ChildFailure, Folder, Outcome, Output, lock,
    records::{Field, Records},
};
use weir_manifest::{self as manifest, Key, Problem};

use crate::{
    abi::{
        bindings::{self, ChildPre, contract},
        field, input, outcome,
        text::printable,
    },
    call::{self, CallError, finish_call, start_cause},
    engine::{CompiledComponent, Sandbox},
    grants::ChildContext,
    instance::{IdleInstances, Instance, InstancePermit, InstanceState, Prints, new_store},
    replay::{OfflineRun, Recorder, Recording, ReplayFile, ReplayStore, ReplayWriter},
};

/// What a child needs to start as part of a step.
pub struct StartOptions<'a> {
    pub config: &'a manifest::Child,
    /// Where the manifest has `config`.
    pub key: &'a Key,
    pub folder: &'a Folder,
    pub step: &'a str,
    pub parameters: Map<String, Json>,
    pub input: &'a [Field],
    pub environment: ChildEnvironment,
}

/// Whether a child's clocks, random bytes and HTTP are real or come from a recording.
pub enum ChildEnvironment {
    /// In a running step. Failing batches are saved in the store, if there is one.
    Live(Option<Arc<ReplayStore>>),
    /// Against a recording, without the network.
    Offline(Arc<OfflineRun>),
}

#[derive(Debug)]
pub enum StartError {
    /// A folder or an origin in `allow` cannot be granted.
    Grant(Problem),
    /// The child's `init` failed, or declared invalid outputs.
    Init(String),
}

/// A started child. Each batch runs in a new instance, or in an idle one with `instance = "reuse"`.
pub struct WasmChild {
    sandbox: Arc<Sandbox>,
    linked: ChildPre<InstanceState>,
    digest: String,
    context: Arc<ChildContext>,
    setup: contract::Setup,
    /// What the first `init` returned. Every later one must return the same.
    declared: Vec<contract::Output>,
    outputs: Vec<Output>,
    replay_writer: Option<ReplayWriter>,
    idle: Arc<IdleInstances>,
    /// The bytes that a new instance reserves before it starts, estimated from recent batches.
    memory_estimate: AtomicUsize,
    subscriber: Mutex<Option<mpsc::Sender<RecordedBatch>>>,
}

/// A batch that a live child ran, with all that is needed to run it again.
pub struct RecordedBatch {
    pub input: Records,
    pub recording: Recording,
    pub result: Result<Outcome, ChildFailure>,
}

/// The instance that a batch is about to run in.
enum BatchTarget {
    Idle(Instance),
    New(InstancePermit, Option<Recorder>),
}

impl WasmChild {
    /// Runs the child's `init` once, to learn its outputs.
    pub async fn start(
        compiled: &CompiledComponent,
        options: StartOptions<'_>,
    ) -> Result<Self, StartError> {
        let StartOptions {
            config,
            key,
            folder,
            step,
            input,
            ..
        } = options;
        let (replay_store, offline) = match options.environment {
            ChildEnvironment::Live(replay_store) => (replay_store, None),
            ChildEnvironment::Offline(offline) => (None, Some(offline)),
        };
        let mut child = Self {
            sandbox: compiled.sandbox.clone(),
            linked: compiled.linked.clone(),
            digest: compiled.digest.clone(),
            context: Arc::new(
                ChildContext::open(config, key, folder, offline).map_err(StartError::Grant)?,
            ),
            setup: contract::Setup {
                step: step.to_owned(),
                parameters: Json::Object(options.parameters).to_string(),
                input: input.iter().map(field::to_wit).collect(),
            },
            declared: Vec::new(),
            outputs: Vec::new(),
            replay_writer: replay_store.map(|store| ReplayWriter {
                store,
                template: ReplayFile::template(step, config, folder, &compiled.digest, input),
                component: compiled.source.clone(),
            }),
            idle: compiled.sandbox.pool.new_idle_list(),
            memory_estimate: AtomicUsize::new(0),
            subscriber: Mutex::default(),
        };
        let mut needed = 0;
        let declared = loop {
            let starting = child.instantiate(
                child.acquire_permit(needed).await,
                child.new_recorder(false),
                Prints::Logged,
            );
            match child.with_timeout(starting).await {
                Ok((_, declared)) => break declared,
                Err(CallError::NeedsMemory(more)) => needed = more,
                Err(CallError::Failed(failure)) => {
                    return Err(StartError::Init(start_cause(failure)));
                }
            }
        };
        child.outputs =
            outcome::outputs(&declared).map_err(|it| StartError::Init(it.to_string()))?;
        child.declared = declared;
        Ok(child)
    }

    /// The memory that the child's instances use now.
    pub fn memory_bytes(&self) -> usize {
        self.context.memory.load(Relaxed)
    }

    /// Reports each batch that starts while the channel has room. Replaces any earlier subscriber.
    pub fn subscribe(&self) -> mpsc::Receiver<RecordedBatch> {
        let (sender, receiver) = mpsc::channel(2);
        *lock(&self.subscriber) = Some(sender);
        receiver
    }

    /// Runs a batch in a new instance, whose clocks, random bytes and HTTP come from `recording`.
    pub async fn replay(
        &self,
        input: &Records,
        recording: Recording,
    ) -> Result<Outcome, ChildFailure> {
        let recording = Arc::new(recording);
        let new_recorder = || Some(Recorder::play(recording.clone()));
        let (run_result, _) = self.run(None, new_recorder, input, Prints::Discarded).await;
        run_result.map(|(outcome, _)| outcome)
    }

    async fn acquire_permit(&self, needed: usize) -> InstancePermit {
        let bytes = needed.max(self.memory_estimate.load(Relaxed));
        self.sandbox.pool.acquire(bytes).await
    }

    /// Live batches are recorded only if a subscriber or the replay store will use the recording.
    fn new_recorder(&self, has_subscriber: bool) -> Option<Recorder> {
        match &self.context.offline {
            Some(offline) => Some(Recorder::play(offline.recording.clone())),
            None => (has_subscriber || self.replay_writer.is_some()).then(Recorder::record),
        }
    }

    async fn instantiate(
        &self,
        InstancePermit { slot, reservation }: InstancePermit,
        recorder: Option<Recorder>,
        prints: Prints,
    ) -> wasmtime::Result<(Instance, Vec<contract::Output>)> {
        let mut store = new_store(
            &self.sandbox.engine,
            &self.context,
            recorder,
            reservation,
            prints,
        );
        let exports = self.linked.instantiate_async(&mut store).await?;
        let contract = exports.weir_child_child_transformation();
        let declared = contract.call_init(&mut store, &self.setup).await;
        let declared = finish_call(declared, &store)?
            .map_err(|reason| wasmtime::Error::msg(printable(&reason)))?;
        store.data().recorder.iter().for_each(Recorder::finish_init);
        let instance = Instance {
            store,
            exports,
            _slot: slot,
        };
        Ok((instance, declared))
    }

    async fn call(
        &self,
        target: BatchTarget,
        batch: &bindings::records::Batch,
        prints: Prints,
    ) -> wasmtime::Result<(Instance, Result<contract::Outcome, contract::Failure>)> {
        let mut instance = match target {
            BatchTarget::Idle(instance) => {
                instance.store.data().session.start_batch();
                instance
            }
            BatchTarget::New(permit, recorder) => {
                match self.instantiate(permit, recorder, prints).await? {
                    (instance, declared) if declared == self.declared => instance,
                    _ => wasmtime::bail!("its `init` declared other outputs than the first time"),
                }
            }
        };
        let contract = instance.exports.weir_child_child_transformation();
        let returned = contract.call_transform(&mut instance.store, batch).await;
        let returned = finish_call(returned, &instance.store)?;
        Ok((instance, returned))
    }

    /// Applies the `timeout`, and raises the memory estimate if the pool runs out.
    async fn with_timeout<T>(
        &self,
        call: impl Future<Output = wasmtime::Result<T>>,
    ) -> Result<T, CallError> {
        let result = call::with_timeout(&self.sandbox, &self.context.config, call).await;
        if let Err(CallError::NeedsMemory(needed)) = result {
            self.memory_estimate.fetch_max(needed, Relaxed);
        }
        result
    }

    /// Runs a batch in `idle` or a new instance, and starts again if the memory pool runs out.
    /// Also returns the recording, if the instance has a recorder.
    async fn run(
        &self,
        mut idle: Option<Instance>,
        new_recorder: impl Fn() -> Option<Recorder>,
        input: &Records,
        prints: Prints,
    ) -> (Result<(Outcome, Instance), ChildFailure>, Option<Recording>) {
        let mut needed = 0;
        loop {
            let recorder =
                (idle.as_ref()).map_or_else(&new_recorder, |it| it.store.data().recorder.clone());
            let target = match idle.take() {
                Some(instance) => BatchTarget::Idle(instance),
                None => BatchTarget::New(self.acquire_permit(needed).await, recorder.clone()),
            };
            let batch = input::batch(input);
            let run_result = match self.with_timeout(self.call(target, &batch, prints)).await {
                Ok((instance, returned)) => {
                    let used = instance.store.data().limiter.used();
                    let decayed = self.memory_estimate.load(Relaxed) / 8 * 7;
                    self.memory_estimate.store(used.max(decayed), Relaxed);
                    self.validate(returned, input)
                        .map(|outcome| (outcome, instance))
                }
                Err(CallError::Failed(failure)) => Err(failure),
                Err(CallError::NeedsMemory(more)) => {
                    needed = more;
                    continue;
                }
            };
            return (run_result, recorder.map(|recorder| recorder.take()));
        }
    }

    fn validate(
        &self,
        returned: Result<contract::Outcome, contract::Failure>,
        input: &Records,
    ) -> Result<Outcome, ChildFailure> {
        let returned = returned.map_err(|failure| match failure {
            contract::Failure::Retry(reason) => ChildFailure::Retry(printable(&reason)),
            contract::Failure::Invalid(reason) => ChildFailure::Invalid(printable(&reason)),
            contract::Failure::Abort(reason) => ChildFailure::Abort(printable(&reason)),
        })?;
        let max_result = self.context.config.max_result;
        outcome::outcome(returned, &self.outputs, input.rows(), max_result)
            .map_err(|error| ChildFailure::Crash(format!("its result is malformed: {error:#}")))
    }
}

#[async_trait]
impl Child for WasmChild {
    fn outputs(&self) -> &[Output] {
        &self.outputs
    }

    fn digest(&self) -> String {
        self.digest.clone()
    }

    async fn transform(&self, input: &Records, kind: CallKind) -> Result<Outcome, ChildFailure> {
        if u32::try_from(input.bytes()).is_err() {
            let cause = "the batch is larger than 4 GiB; set `batch.max_bytes`";
            return Err(ChildFailure::Crash(cause.to_owned()));
        }
        let is_live = kind == CallKind::Live;
        let prints = match kind {
            CallKind::Live => Prints::Logged,
            CallKind::Trial => Prints::Discarded,
        };
        let reuses = is_live && self.context.config.instance == manifest::Instance::Reuse;
        let idle = reuses.then(|| lock(&self.idle).pop()).flatten();
        let idle = idle.filter(|it| !it.store.data().has_replaced_folder());
        let is_reused = idle.is_some();
        let subscriber = lock(&self.subscriber).clone().filter(|_| is_live);
        let subscriber = subscriber.and_then(|it| it.try_reserve_owned().ok());
        let (run_result, recording) = self
            .run(
                idle,
                || self.new_recorder(subscriber.is_some()),
                input,
                prints,
            )
            .await;
        let result = run_result.map(|(outcome, instance)| {
            if reuses {
                self.sandbox.pool.release(instance, &self.idle);
            }
            outcome
        });
        if let Some(subscriber) = subscriber {
            subscriber.send(RecordedBatch {
                input: input.clone(),
                recording: recording.clone().unwrap_or_default(),
                result: result.clone(),
            });
        }
        if let (Some(writer), Some(recording), true) = (&self.replay_writer, recording, is_live) {
            writer
                .save_if_failed(&result, input, recording, is_reused)
                .await;
        }
        result
    }
}
