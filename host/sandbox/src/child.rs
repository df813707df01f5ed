//! A loaded child: instantiates it, and calls it within its time limit.

use std::{
    path::Path,
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use serde_json::{Map, Value as Json};
use tokio::{sync::OwnedSemaphorePermit, time::timeout};
use wasmtime::Store;
use weir_manifest::{self as manifest, Key, Problem};
use weir_pipeline::{
    Child, ChildFailure, Outcome, Output, Purpose,
    records::{Field, Records},
};

use crate::{
    Compiled, Rehearsal, Sandbox,
    bindings::{self, ChildPre, contract},
    crash, input,
    log::{lock, printable},
    outcome,
    reach::Reach,
    replay::{Replay, Shelf, failure_of},
    store::{self, State},
    tape::Deck,
};

/// A child's part in a step.
pub struct Role<'a> {
    pub config: &'a manifest::Child,
    /// Where the manifest has `config`.
    pub key: &'a Key,
    /// What the paths in `config` are relative to.
    pub folder: &'a Path,
    pub step: &'a str,
    pub parameters: Map<String, Json>,
    pub input: &'a [Field],
    pub stage: Stage,
}

pub enum Stage {
    /// With the place for its failing batches, if they are to be saved.
    Live(Option<Arc<Shelf>>),
    Rehearsal(Arc<Rehearsal>),
}

#[derive(Debug)]
pub enum StartError {
    Grant(Problem),
    /// Its `init` refused or crashed.
    Init(String),
}

pub struct WasmChild {
    sandbox: Arc<Sandbox>,
    linked: ChildPre<State>,
    digest: String,
    reach: Arc<Reach>,
    setup: contract::Setup,
    declared: Vec<contract::Output>,
    outputs: Vec<Output>,
    saving: Option<Saving>,
    /// Instances between batches, with `instance = "reuse"`.
    idle: Mutex<Vec<Instance>>,
}

struct Saving {
    shelf: Arc<Shelf>,
    blank: Replay,
    component: Arc<[u8]>,
}

struct Instance {
    store: Store<State>,
    exports: bindings::Child,
    /// Dropped after the store, which is what occupies the slot.
    _slot: OwnedSemaphorePermit,
}

enum Ready {
    Idle(Instance),
    Slot(OwnedSemaphorePermit, Option<Deck>),
}

impl WasmChild {
    /// Runs its `init` once, to learn its outputs.
    pub async fn start(compiled: &Compiled, role: Role<'_>) -> Result<Self, StartError> {
        let Role {
            config,
            key,
            folder,
            step,
            input,
            ..
        } = role;
        let (shelf, rehearsal) = match role.stage {
            Stage::Live(shelf) => (shelf, None),
            Stage::Rehearsal(rehearsal) => (None, Some(rehearsal)),
        };
        let mut child = Self {
            sandbox: compiled.sandbox.clone(),
            linked: compiled.linked.clone(),
            digest: compiled.digest.clone(),
            reach: Arc::new(
                Reach::open(config, key, folder, rehearsal).map_err(StartError::Grant)?,
            ),
            setup: contract::Setup {
                step: step.to_owned(),
                parameters: Json::Object(role.parameters).to_string(),
                input: input.iter().map(input::field).collect(),
            },
            declared: Vec::new(),
            outputs: Vec::new(),
            saving: shelf.map(|shelf| Saving {
                shelf,
                blank: Replay::blank(step, config, folder, &compiled.digest, input),
                component: compiled.bytes.clone(),
            }),
            idle: Mutex::default(),
        };
        let starting = child.instantiate(child.slot().await, child.deck(), Purpose::Delivery);
        let (_, declared) = child.limited(starting).await.map_err(StartError::Init)?;
        child.outputs =
            outcome::outputs(&declared).map_err(|it| StartError::Init(it.to_string()))?;
        child.declared = declared;
        Ok(child)
    }

    async fn slot(&self) -> OwnedSemaphorePermit {
        let slot = self.sandbox.slots.clone().acquire_owned().await;
        slot.expect("the pool is never closed")
    }

    fn deck(&self) -> Option<Deck> {
        match &self.reach.rehearsal {
            Some(rehearsal) => Some(Deck::playing(rehearsal.tape.clone())),
            None => self.saving.as_ref().map(|_| Deck::recording()),
        }
    }

    async fn instantiate(
        &self,
        slot: OwnedSemaphorePermit,
        deck: Option<Deck>,
        purpose: Purpose,
    ) -> wasmtime::Result<(Instance, Vec<contract::Output>)> {
        let mut store = store::new(&self.sandbox.engine, &self.reach, deck, purpose);
        let exports = self.linked.instantiate_async(&mut store).await?;
        let contract = exports.weir_child_child_transformation();
        let declared = contract.call_init(&mut store, &self.setup).await;
        let declared = with_last_words(declared, &store)?
            .map_err(|reason| wasmtime::Error::msg(printable(&reason)))?;
        store.data().deck.iter().for_each(Deck::mark_opening);
        let instance = Instance {
            store,
            exports,
            _slot: slot,
        };
        Ok((instance, declared))
    }

    async fn call(
        &self,
        ready: Ready,
        batch: &bindings::records::Batch,
        purpose: Purpose,
    ) -> wasmtime::Result<(Instance, Result<contract::Outcome, contract::Failure>)> {
        let mut instance = match ready {
            Ready::Idle(instance) => {
                instance.store.data().session.start_batch();
                instance
            }
            Ready::Slot(slot, deck) => match self.instantiate(slot, deck, purpose).await? {
                (instance, declared) if declared == self.declared => instance,
                _ => wasmtime::bail!("its `init` declared other outputs than the first time"),
            },
        };
        let contract = instance.exports.weir_child_child_transformation();
        let answer = contract.call_transform(&mut instance.store, batch).await;
        let answer = with_last_words(answer, &instance.store)?;
        Ok((instance, answer))
    }

    /// Dropping the call is what stops a child, whether it spins or sleeps.
    async fn limited<T>(
        &self,
        call: impl Future<Output = wasmtime::Result<T>>,
    ) -> Result<T, String> {
        let config = &self.reach.config;
        let _ticking = self.sandbox.clock.ticking();
        match timeout(config.timeout.0, call).await {
            Ok(result) => result.map_err(|error| crash::explain(&error, config)),
            Err(_) => Err(format!(
                "it ran longer than its `timeout` ({}); raise that, or make batches smaller",
                config.timeout
            )),
        }
    }

    async fn run(
        &self,
        ready: Ready,
        input: &Records,
        purpose: Purpose,
    ) -> Result<(Outcome, Instance), ChildFailure> {
        let batch = input::batch(input);
        let called = self.limited(self.call(ready, &batch, purpose)).await;
        let (instance, answer) = called.map_err(ChildFailure::Crash)?;
        let answer = answer.map_err(|failure| match failure {
            contract::Failure::Retry(reason) => ChildFailure::Retry(printable(&reason)),
            contract::Failure::Invalid(reason) => ChildFailure::Invalid(printable(&reason)),
            contract::Failure::Abort(reason) => ChildFailure::Abort(printable(&reason)),
        })?;
        let max_result = self.reach.config.max_result;
        let outcome = outcome::outcome(answer, &self.outputs, input.rows(), max_result)
            .map_err(|error| ChildFailure::Crash(format!("its result is malformed: {error:#}")))?;
        Ok((outcome, instance))
    }
}

fn with_last_words<T>(result: wasmtime::Result<T>, store: &Store<State>) -> wasmtime::Result<T> {
    store.data().finish_call();
    result.map_err(|error| error.context(store.data().last_words.clone()))
}

impl Saving {
    async fn save(&self, failure: String, input: &Records, tape: crate::Tape, reused: bool) {
        let mut replay = self.blank.clone();
        (replay.time, replay.failure) = (jiff::Timestamp::now(), failure);
        (replay.tape, replay.reused) = (tape, reused);
        let (shelf, input, component) = (self.shelf.clone(), input.clone(), self.component.clone());
        let span = tracing::Span::current();
        let save = move || span.in_scope(|| shelf.save(replay, &input, &component));
        tokio::task::spawn_blocking(save).await.ok();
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

    async fn transform(&self, input: &Records, purpose: Purpose) -> Result<Outcome, ChildFailure> {
        if u32::try_from(input.bytes()).is_err() {
            let cause = "the batch is larger than 4 GiB; set `batch.max_bytes`";
            return Err(ChildFailure::Crash(cause.to_owned()));
        }
        let is_delivery = purpose == Purpose::Delivery;
        let reuses = is_delivery && self.reach.config.instance == manifest::Instance::Reuse;
        let idle = reuses.then(|| lock(&self.idle).pop()).flatten();
        let is_reused = idle.is_some();
        let deck = (idle.as_ref()).map_or_else(|| self.deck(), |it| it.store.data().deck.clone());
        let ready = match idle {
            Some(instance) => Ready::Idle(instance),
            None => Ready::Slot(self.slot().await, deck.clone()),
        };
        let ran = self.run(ready, input, purpose).await;
        // Before another batch can take the instance.
        let tape = deck.map(|deck| deck.take());
        let result = ran.map(|(outcome, instance)| {
            if reuses {
                lock(&self.idle).push(instance);
            }
            outcome
        });
        if let (Some(saving), Some(tape), true) = (&self.saving, tape, is_delivery)
            && let Some(failure) = failure_of(&result)
        {
            saving.save(failure, input, tape, is_reused).await;
        }
        result
    }
}
