//! Plans a step with its real source, children and sinks.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use weir_connectors::BuildContext;
use weir_core::{
    Checkpoint, Child, KeyedSetup, Layout, Sink, Source, SourceOverlap, TableSource,
    TransactionalSinks, lock, records::Field,
};
use weir_manifest::{self as manifest, ConnectorConfig, Key, Lookup, Manifest, Problem};
use weir_pipeline::{Step, StepFactory};
use weir_sandbox::{
    ChildEnvironment, CompiledComponent, OfflineRun, ReplayStore, Sandbox, StartOptions, WasmChild,
};

use crate::{
    registries::with_registries,
    swapping::{ChildSet, StartedChild},
};

/// Where the children's compiled code comes from.
pub enum Components<'a> {
    /// Compile each component in this process, when it is first needed.
    Files(&'a Arc<Sandbox>),
    /// Use these, which are in the manifest's order.
    Precompiled(&'a [Arc<CompiledComponent>]),
}

/// A step that is ready to run.
pub struct PlannedStep {
    pub step: Step,
    pub children: ChildSet,
}

impl PlannedStep {
    pub fn warnings(&self) -> impl Iterator<Item = &Problem> {
        let of_children = self.children.iter().flat_map(|it| &it.warning);
        of_children.chain(&self.step.warnings)
    }
}

/// The [`StepFactory`] that makes real connectors and WebAssembly children, for one step.
pub struct Wiring<'a> {
    context: BuildContext<'a>,
    components: Components<'a>,
    replay_store: Option<Arc<ReplayStore>>,
    /// If set, the children run offline.
    pub offline: Option<Arc<OfflineRun>>,
    checkpoint: Option<Checkpoint>,
    /// See [`StepFactory::waits_for_source`].
    pub waits_for_source: bool,
    /// The component of the step's own child, which is loaded early to be asked for its fields.
    own_component: Option<Arc<CompiledComponent>>,
    declared: Option<Vec<Field>>,
    started: Mutex<Vec<StartedChild>>,
}

impl<'a> Wiring<'a> {
    pub fn new(context: BuildContext<'a>, components: Components<'a>) -> Self {
        let replay = context.manifest.replay.as_ref();
        Self {
            replay_store: replay.map(|it| Arc::new(ReplayStore::new(it, context.folder))),
            context,
            components,
            offline: None,
            checkpoint: None,
            waits_for_source: false,
            own_component: None,
            declared: None,
            started: Mutex::default(),
        }
    }

    pub fn with_checkpoint(mut self, checkpoint: Option<Checkpoint>) -> Self {
        self.context.has_checkpoint =
            checkpoint.is_some() || self.context.manifest.is_exactly_once();
        Self { checkpoint, ..self }
    }

    /// See [`Step::plan`].
    pub async fn plan(mut self) -> Result<PlannedStep, Problem> {
        self.load_declaration().await?;
        let manifest = with_registries(self.context, self.waits_for_source).await?;
        let step = Step::plan(manifest, self.context.step, &self).await?;
        Ok(self.finish(step))
    }

    /// See [`Step::plan_redrive`].
    pub async fn plan_redrive(mut self) -> Result<PlannedStep, Problem> {
        self.load_declaration().await?;
        let manifest = with_registries(self.context, self.waits_for_source).await?;
        let step = Step::plan_redrive(manifest, self.context.step, &self).await?;
        Ok(self.finish(step))
    }

    fn finish(self, step: Step) -> PlannedStep {
        let children = ChildSet::new(&step, lock(&self.started).clone());
        PlannedStep { step, children }
    }

    /// Starts only the children, to replace `current`. Returns `None` if the step's own child now
    /// reads other fields, which takes a new plan.
    pub async fn start_replacements(
        mut self,
        current: &ChildSet,
    ) -> Result<Option<Vec<StartedChild>>, Problem> {
        self.load_declaration().await?;
        let manifest = with_registries(self.context, self.waits_for_source).await?;
        if !current.has_input_for(&manifest, self.declared_fields()) {
            return Ok(None);
        }
        self.start_on_inputs_of(current).await.map(Some)
    }

    /// Starts only the children, to run on the batches of `live` whichever fields they ask for.
    pub async fn start_shadows(mut self, live: &ChildSet) -> Result<Vec<StartedChild>, Problem> {
        self.load_declaration().await?;
        if self.context.manifest.child.is_some() != live.own().is_some() {
            let problem = "only one of the live step and its shadow has a `[child]`";
            return Err(
                (Key::new("child").problem(problem)).fix("run this version as a step of its own")
            );
        }
        for (config, live) in self.context.manifest.children().zip(live.iter()) {
            live.admit_shadow(config)?;
        }
        let manifest = with_registries(self.context, self.waits_for_source).await?;
        let has_input = live.has_input_for(&manifest, self.declared_fields());
        let started = self.start_on_inputs_of(live).await;
        started.map_err(|problem| match has_input || problem.fix.is_some() {
            true => problem,
            false => problem.fix(
                "a shadow gets only the live step's fields; run a version that needs others as a \
                 step of its own",
            ),
        })
    }

    /// Starts each child with the input fields, keys and windows of its counterpart in `current`.
    async fn start_on_inputs_of(
        self,
        current: &[StartedChild],
    ) -> Result<Vec<StartedChild>, Problem> {
        for (config, old) in self.context.manifest.children().zip(current) {
            self.child(config, &old.key, &old.input, old.keyed.as_ref())
                .await?;
        }
        Ok(lock(&self.started).clone())
    }

    async fn load_declaration(&mut self) -> Result<(), Problem> {
        let manifest = self.context.manifest;
        if let Some(child) = &manifest.child {
            let compiled = self.next_component(child, &Key::new("child")).await?;
            self.declared = compiled.declared_in(manifest).await?;
            self.own_component = Some(compiled);
        }
        Ok(())
    }

    /// The component of the next child to start, whose section is `config`.
    async fn next_component(
        &self,
        config: &manifest::Child,
        key: &Key,
    ) -> Result<Arc<CompiledComponent>, Problem> {
        let index = lock(&self.started).len();
        match (&self.own_component, &self.components) {
            (Some(own), _) if index == 0 => Ok(own.clone()),
            (_, Components::Precompiled(all)) => Ok(all[index].clone()),
            (_, Components::Files(sandbox)) => {
                let (folder, key) = (self.context.folder, key.join("component"));
                let compiled = sandbox.compile(folder, &config.component, &key).await?;
                Ok(Arc::new(compiled))
            }
        }
    }
}

#[async_trait]
impl StepFactory for Wiring<'_> {
    fn source(&self) -> Result<Box<dyn Source>, Problem> {
        let declared = self.declared_fields();
        BuildContext {
            declared,
            ..self.context
        }
        .source()
    }

    fn table(&self, lookup: &Lookup, manifest: &Manifest) -> Result<Box<dyn TableSource>, Problem> {
        let context = BuildContext {
            manifest,
            ..self.context
        };
        context.table(lookup)
    }

    fn declared_fields(&self) -> Option<&[Field]> {
        self.declared.as_deref()
    }

    async fn child(
        &self,
        config: &manifest::Child,
        key: &Key,
        input: &[Field],
        keyed: Option<&KeyedSetup>,
    ) -> Result<Arc<dyn Child>, Problem> {
        let (folder, component_key) = (self.context.folder, key.join("component"));
        let compiled = self.next_component(config, key).await?;
        let options = StartOptions {
            config,
            key,
            folder,
            step: self.context.step,
            parameters: config.parameters_json(),
            input,
            keyed,
            environment: match &self.offline {
                Some(run) => ChildEnvironment::Offline(run.clone()),
                None => ChildEnvironment::Live(self.replay_store.clone()),
            },
        };
        let name = config.name();
        let child = WasmChild::start(&compiled, options)
            .await
            .map_err(|it| it.into_problem(config, key))?;
        let imports_http =
            (compiled.imports().iter()).any(|it| it.has("wasi:http/outgoing-handler", "handle"));
        let warning = (imports_http && config.allow.http.is_empty()).then(|| {
            component_key
                .problem(format!(
                    "child `{name}` can send HTTP requests, and each would be denied"
                ))
                .fix("list the origins that it needs in `allow.http`")
        });
        let child = Arc::new(child);
        lock(&self.started).push(StartedChild {
            child: child.clone(),
            name,
            warning,
            input: input.to_vec(),
            keyed: keyed.cloned(),
            key: key.clone(),
        });
        Ok(child)
    }

    fn sink(
        &self,
        config: &ConnectorConfig,
        key: &Key,
        layout: &Layout,
    ) -> Result<Box<dyn Sink>, Problem> {
        self.context.sink(config, key, layout)
    }

    fn dead_letter_sink(
        &self,
        config: &ConnectorConfig,
        key: &Key,
    ) -> Result<Box<dyn Sink>, Problem> {
        self.context.dead_letter_sink(config, key)
    }

    fn transactional_sinks(
        &self,
        sinks: &[(Key, &dyn Sink)],
    ) -> Result<TransactionalSinks, Problem> {
        self.context.transactional_sinks(sinks)
    }

    fn dead_letter_source(
        &self,
        config: &ConnectorConfig,
        key: &Key,
    ) -> Result<Box<dyn Source>, Problem> {
        self.context.dead_letter_source(config, key)
    }

    fn source_overlap(
        &self,
        config: &ConnectorConfig,
        key: &Key,
        layout: Option<&Layout>,
    ) -> Option<SourceOverlap> {
        self.context.source_overlap(config, key, layout)
    }

    fn checkpoint(&self) -> Option<Checkpoint> {
        self.checkpoint.clone()
    }

    fn waits_for_source(&self) -> bool {
        self.waits_for_source
    }
}
