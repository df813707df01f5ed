//! A loaded child: instantiates it, and calls it within its time limit.

use std::{
    path::Path,
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use tokio::{sync::OwnedSemaphorePermit, time::timeout};
use wasmtime::Store;
use weir_manifest::{self as manifest, Key, Problem};
use weir_pipeline::{
    Child, ChildFailure, Outcome, Output, Purpose,
    records::{Field, Records},
};

use crate::{
    Sandbox,
    bindings::{self, ChildPre, contract},
    crash, input,
    log::{Log, lock, printable},
    outcome,
    store::{self, State},
};

pub struct WasmChild {
    sandbox: Arc<Sandbox>,
    compiled: ChildPre<State>,
    digest: String,
    config: manifest::Child,
    setup: contract::Setup,
    log: Arc<Log>,
    declared: Vec<contract::Output>,
    outputs: Vec<Output>,
    /// Instances between batches, with `instance = "reuse"`.
    idle: Mutex<Vec<Instance>>,
}

struct Instance {
    store: Store<State>,
    exports: bindings::Child,
    /// Dropped after the store, which is what occupies the slot.
    _slot: OwnedSemaphorePermit,
}

impl WasmChild {
    /// Compiles the component in `config`, whose path is relative to `folder`, and runs its `init`.
    pub async fn load(
        sandbox: Arc<Sandbox>,
        config: &manifest::Child,
        key: &Key,
        folder: &Path,
        step: &str,
        input: &[Field],
    ) -> Result<Self, Problem> {
        let (compiler, path, at) = (sandbox.clone(), folder.join(&config.component), key.clone());
        let (compiled, digest) = tokio::task::spawn_blocking(move || compiler.compile(&path, &at))
            .await
            .map_err(|panic| key.problem(format!("the compiler failed: {panic}")))??;
        let mut child = Self {
            sandbox,
            compiled,
            digest,
            config: config.clone(),
            setup: contract::Setup {
                step: step.to_owned(),
                parameters: config.parameters_json(),
                input: input.iter().map(input::field).collect(),
            },
            log: Arc::new(Log::new(config.name(), config.log_rate.0)),
            declared: Vec::new(),
            outputs: Vec::new(),
            idle: Mutex::default(),
        };

        let problem = |cause: String| {
            key.join("component")
                .problem(format!("child `{}` cannot start: {cause}", config.name()))
        };
        let slot = child.slot().await;
        let (_, declared) = child
            .limited(child.start(slot, Purpose::Delivery))
            .await
            .map_err(problem)?;
        child.outputs = outcome::outputs(&declared).map_err(|error| problem(error.to_string()))?;
        child.declared = declared;
        Ok(child)
    }

    async fn slot(&self) -> OwnedSemaphorePermit {
        let slot = self.sandbox.slots.clone().acquire_owned().await;
        slot.expect("the pool is never closed")
    }

    async fn start(
        &self,
        slot: OwnedSemaphorePermit,
        purpose: Purpose,
    ) -> wasmtime::Result<(Instance, Vec<contract::Output>)> {
        let log = (purpose == Purpose::Delivery).then_some(&self.log);
        let mut store = store::new(&self.sandbox.engine, &self.config, log);
        let exports = self.compiled.instantiate_async(&mut store).await?;
        let contract = exports.weir_child_child_transformation();
        let declared = contract.call_init(&mut store, &self.setup).await;
        let declared = with_last_words(declared, &store)?
            .map_err(|reason| wasmtime::Error::msg(printable(&reason)))?;
        let instance = Instance {
            store,
            exports,
            _slot: slot,
        };
        Ok((instance, declared))
    }

    async fn call(
        &self,
        ready: Result<Instance, OwnedSemaphorePermit>,
        batch: &bindings::records::Batch,
        purpose: Purpose,
    ) -> wasmtime::Result<(Instance, Result<contract::Outcome, contract::Failure>)> {
        let mut instance = match ready {
            Ok(instance) => instance,
            Err(slot) => match self.start(slot, purpose).await? {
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
        let _ticking = self.sandbox.clock.ticking();
        match timeout(self.config.timeout.0, call).await {
            Ok(result) => result.map_err(|error| crash::explain(&error, &self.config)),
            Err(_) => Err(format!(
                "it ran longer than its `timeout` ({}); raise that, or make batches smaller",
                self.config.timeout
            )),
        }
    }
}

fn with_last_words<T>(result: wasmtime::Result<T>, store: &Store<State>) -> wasmtime::Result<T> {
    store.data().finish_lines();
    result.map_err(|error| error.context(store.data().last_words.clone()))
}

#[async_trait]
impl Child for WasmChild {
    fn outputs(&self) -> &[Output] {
        &self.outputs
    }

    fn digest(&self) -> &str {
        &self.digest
    }

    async fn transform(&self, input: &Records, purpose: Purpose) -> Result<Outcome, ChildFailure> {
        if u32::try_from(input.bytes()).is_err() {
            let cause = "the batch is larger than 4 GiB; set `batch.max_bytes`";
            return Err(ChildFailure::Crash(cause.to_owned()));
        }
        let reuses =
            self.config.instance == manifest::Instance::Reuse && purpose == Purpose::Delivery;
        let idle = reuses.then(|| lock(&self.idle).pop()).flatten();
        let ready = match idle {
            Some(instance) => Ok(instance),
            None => Err(self.slot().await),
        };
        let batch = input::batch(input);
        let called = self.limited(self.call(ready, &batch, purpose)).await;
        let (instance, answer) = called.map_err(ChildFailure::Crash)?;

        let answer = answer.map_err(|failure| match failure {
            contract::Failure::Retry(reason) => ChildFailure::Retry(printable(&reason)),
            contract::Failure::Invalid(reason) => ChildFailure::Invalid(printable(&reason)),
            contract::Failure::Abort(reason) => ChildFailure::Abort(printable(&reason)),
        })?;
        let outcome = outcome::outcome(answer, &self.outputs, input.rows(), self.config.max_result)
            .map_err(|error| ChildFailure::Crash(format!("its result is malformed: {error:#}")))?;
        if reuses {
            lock(&self.idle).push(instance);
        }
        Ok(outcome)
    }
}
