//! Implements [`Child`] and [`KeyedChild`]: runs each batch in an instance, under the time limit.

use std::{
    borrow::Cow,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use async_trait::async_trait;
use serde_json::{Map, Value as Json};
use tokio::sync::mpsc;
use wasmtime::component::InstancePre;
use weir_core::{
    CallKind, Child, ChildFailure, Folder, KeyedCall, KeyedChild, KeyedFailure, KeyedOutcome,
    KeyedSetup, Outcome, Output, StateDeclaration, lock,
    records::{Field, Records},
};
use weir_manifest::{self as manifest, Key, Problem};

use crate::{
    abi::{
        declared::{Declaration, RawDeclaration},
        exports::{Contract, Returned},
        text::printable,
    },
    call::{self, CallError, finish_call, start_cause},
    call_data::{CallInput, CallOutcome, CallResult},
    engine::{CompiledComponent, Sandbox},
    grants::ChildContext,
    instance::{IdleInstances, Instance, InstancePermit, InstanceState, Prints, new_store},
    replay::{OfflineRun, Recorder, Recording, ReplayFile, ReplayStore, ReplayWriter, SavedCall},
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
    /// Selects the keyed contract.
    pub keyed: Option<&'a KeyedSetup>,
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
    /// A grant in `allow` cannot be given, or `state` does not fit the component.
    Config(Problem),
    /// The child's `init` failed, or its declaration is invalid.
    Init(String),
}

impl StartError {
    /// `key` is the child's section of the manifest.
    pub fn into_problem(self, config: &manifest::Child, key: &Key) -> Problem {
        match self {
            Self::Config(problem) => problem,
            Self::Init(cause) => (key.join("component"))
                .problem(format!("child `{}` cannot start: {cause}", config.name())),
        }
    }
}

/// A started child. Each batch runs in a new instance, or in an idle one with `instance = "reuse"`.
pub struct WasmChild {
    sandbox: Arc<Sandbox>,
    linked: InstancePre<InstanceState>,
    digest: String,
    context: Arc<ChildContext>,
    contract: Contract,
    declared: Declaration,
    replay_writer: Option<ReplayWriter>,
    idle: Arc<IdleInstances>,
    /// The bytes that a new instance reserves before it starts, estimated from recent batches.
    memory_estimate: AtomicUsize,
    subscriber: Mutex<Option<mpsc::Sender<RecordedBatch>>>,
}

/// A batch that a live child ran, with all that is needed to run it again.
pub struct RecordedBatch {
    pub input: CallInput<'static>,
    pub recording: Recording,
    pub result: CallResult,
}

/// The instance that a batch is about to run in.
enum BatchTarget {
    Idle(Instance),
    New(InstancePermit, Option<Recorder>),
}

impl WasmChild {
    /// Runs the child's `init` once, to learn its outputs and its state.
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
            keyed,
            ..
        } = options;
        let (replay_store, offline) = match options.environment {
            ChildEnvironment::Live(replay_store) => (replay_store, None),
            ChildEnvironment::Offline(offline) => (None, Some(offline)),
        };
        let parameters = Json::Object(options.parameters).to_string();
        let contract = (compiled.contracts.select(step, parameters, input, keyed))
            .ok_or_else(|| StartError::Config(wrong_contract(config, key, keyed.is_some())))?;
        let mut child = Self {
            sandbox: compiled.sandbox.clone(),
            linked: compiled.linked.clone(),
            digest: compiled.digest.clone(),
            context: Arc::new(
                ChildContext::open(config, key, folder, offline).map_err(StartError::Config)?,
            ),
            contract,
            declared: Declaration::default(),
            replay_writer: None,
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
        child.declared =
            Declaration::validate(declared).map_err(|it| StartError::Init(format!("{it:#}")))?;
        child.replay_writer = replay_store.map(|store| {
            let keyed = keyed.zip(child.declared.state.as_ref());
            let keyed = keyed.map(|(setup, state)| SavedCall::template(setup, state));
            ReplayWriter {
                store,
                template: ReplayFile::template(step, config, folder, &child.digest, input, keyed),
                component: compiled.source.clone(),
            }
        });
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
    pub async fn replay(&self, input: &CallInput<'_>, recording: Recording) -> CallResult {
        let recording = Arc::new(recording);
        let new_recorder = || Some(Recorder::play(recording.clone()));
        let (run_result, _) = self
            .run_in(None, new_recorder, input, Prints::Discarded)
            .await;
        run_result.map(|(outcome, _)| outcome)
    }

    /// [`Child::transform`] or [`KeyedChild::run`], whichever the child was started for.
    pub async fn call(&self, input: &CallInput<'_>, kind: CallKind) -> CallResult {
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
            .run_in(
                idle,
                || self.new_recorder(subscriber.is_some()),
                input,
                prints,
            )
            .await;
        let result = run_result.map(|(returned, instance)| {
            // A keyed child that refuses an event stops halfway, and need not tidy up.
            let has_failed = input.keyed().is_some() && !returned.outcome.refused.is_empty();
            if reuses && !has_failed {
                self.sandbox.pool.release(instance, &self.idle);
            }
            returned
        });
        if let Some(subscriber) = subscriber {
            subscriber.send(RecordedBatch {
                input: input.to_static(),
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
    ) -> wasmtime::Result<(Instance, RawDeclaration)> {
        let mut store = new_store(
            &self.sandbox.engine,
            &self.context,
            recorder,
            reservation,
            prints,
        );
        let instance = self.linked.instantiate_async(&mut store).await?;
        let initialised = self.contract.init(&mut store, &instance).await;
        let (exports, declared) = finish_call(initialised, &store)?;
        let declared = declared.map_err(|reason| wasmtime::Error::msg(printable(&reason)))?;
        store.data().recorder.iter().for_each(Recorder::finish_init);
        let instance = Instance {
            store,
            exports,
            _slot: slot,
        };
        Ok((instance, declared))
    }

    async fn enter<'a>(
        &self,
        target: BatchTarget,
        input: &'a CallInput<'_>,
        prints: Prints,
    ) -> wasmtime::Result<(Instance, Returned<'a>)> {
        let mut instance = match target {
            BatchTarget::Idle(instance) => {
                instance.store.data().session.start_batch();
                instance
            }
            BatchTarget::New(permit, recorder) => {
                let (instance, declared) = self.instantiate(permit, recorder, prints).await?;
                if let Some(change) = self.declared.change_in(&declared) {
                    wasmtime::bail!("its `init` declared {change} than the first time");
                }
                instance
            }
        };
        let returned = instance.exports.transform(&mut instance.store, input).await;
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
    async fn run_in(
        &self,
        mut idle: Option<Instance>,
        new_recorder: impl Fn() -> Option<Recorder>,
        input: &CallInput<'_>,
        prints: Prints,
    ) -> (
        Result<(CallOutcome, Instance), ChildFailure>,
        Option<Recording>,
    ) {
        let mut needed = 0;
        loop {
            let recorder =
                (idle.as_ref()).map_or_else(&new_recorder, |it| it.store.data().recorder.clone());
            let target = match idle.take() {
                Some(instance) => BatchTarget::Idle(instance),
                None => BatchTarget::New(self.acquire_permit(needed).await, recorder.clone()),
            };
            let run_result = match self.with_timeout(self.enter(target, input, prints)).await {
                Ok((instance, returned)) => {
                    let used = instance.store.data().limiter.used();
                    let decayed = self.memory_estimate.load(Relaxed) / 8 * 7;
                    self.memory_estimate.store(used.max(decayed), Relaxed);
                    (returned.validate(&self.declared, self.context.config.max_result))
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
}

/// The component lacks the contract that `state`, or its absence, asks for.
fn wrong_contract(config: &manifest::Child, key: &Key, has_state: bool) -> Problem {
    let name = config.name();
    let section = match *key == Key::new("child") {
        true => "`[child.state]`",
        false => "`[downstream.state]`",
    };
    match has_state {
        true => (key.join("state"))
            .problem(format!(
                "child `{name}` is not a keyed child, so it can have no state"
            ))
            .fix(format!(
                "remove {section}, or build the child as a keyed one"
            )),
        false => (key.join("component"))
            .problem(format!(
                "child `{name}` is a keyed child, and has no `state`"
            ))
            .fix(format!(
                "add {section} after this section, with a `key` such as \"user\""
            )),
    }
}

#[async_trait]
impl Child for WasmChild {
    fn outputs(&self) -> &[Output] {
        &self.declared.outputs
    }

    fn digest(&self) -> String {
        self.digest.clone()
    }

    async fn transform(&self, input: &Records, kind: CallKind) -> Result<Outcome, ChildFailure> {
        let input = CallInput::Batch(Cow::Borrowed(input));
        Ok(self.call(&input, kind).await?.outcome)
    }

    fn keyed(&self) -> Option<&dyn KeyedChild> {
        self.declared.state.is_some().then_some(self)
    }
}

#[async_trait]
impl KeyedChild for WasmChild {
    fn state(&self) -> &StateDeclaration {
        let state = self.declared.state.as_ref();
        state.expect("`Child::keyed` returns only a child that declared a state")
    }

    async fn run(&self, call: &KeyedCall, kind: CallKind) -> Result<KeyedOutcome, KeyedFailure> {
        let input = CallInput::Keyed(Cow::Borrowed(call));
        let returned = self.call(&input, kind).await;
        returned.map_err(KeyedFailure::Failed)?.into_keyed()
    }
}
