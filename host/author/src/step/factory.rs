//! Gives the pipeline the parts of a step under test.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use async_trait::async_trait;
use weir_core::{
    Checkpoint, Child, Folder, KeyedSetup, Layout, Output, Sink, Source, SourceOverlap,
    TableSource, TransactionalSinks, lock, records::Field,
};
use weir_manifest::{self as manifest, ConnectorConfig, Key, Lookup, Manifest, Problem};
use weir_pipeline::StepFactory;
use weir_sandbox::{ChildEnvironment, OfflineRun, StartOptions, WasmChild};

use super::{
    connectors::Capture,
    run::{StepInput, StepUnderTest},
};

pub(super) struct TestFactory<'a> {
    step: &'a StepUnderTest,
    input: &'a StepInput,
    pub offline: Arc<OfflineRun>,
    /// Each is named after its section, as in `downstream.0`.
    pub sinks: Mutex<Vec<(Output, Capture)>>,
    pub dead_letters: Capture,
    // Children and tables are asked for in the manifest's order.
    children: AtomicUsize,
    tables: AtomicUsize,
}

impl<'a> TestFactory<'a> {
    pub fn new(step: &'a StepUnderTest, input: &'a StepInput) -> Self {
        Self {
            step,
            input,
            offline: OfflineRun::new(input.recording.clone()),
            sinks: Mutex::default(),
            dead_letters: Capture::default(),
            children: AtomicUsize::new(0),
            tables: AtomicUsize::new(0),
        }
    }
}

#[async_trait]
impl StepFactory for TestFactory<'_> {
    fn source(&self) -> Result<Box<dyn Source>, Problem> {
        Ok(Box::new(self.input.messages.clone()))
    }

    fn table(&self, _: &Lookup, _: &Manifest) -> Result<Box<dyn TableSource>, Problem> {
        let index = self.tables.fetch_add(1, Relaxed);
        Ok(Box::new(self.input.tables[index].clone()))
    }

    fn declared_fields(&self) -> Option<&[Field]> {
        self.step.declared.as_deref()
    }

    async fn child(
        &self,
        config: &manifest::Child,
        key: &Key,
        input: &[Field],
        keyed: Option<&KeyedSetup>,
    ) -> Result<Arc<dyn Child>, Problem> {
        let options = StartOptions {
            config,
            key,
            folder: &Folder::unconfined(self.step.document.folder()),
            step: &self.step.document.step_name(),
            parameters: config.parameters_json(),
            input,
            keyed,
            environment: ChildEnvironment::Offline(self.offline.clone()),
        };
        let compiled = &self.step.compiled[self.children.fetch_add(1, Relaxed)];
        let started = WasmChild::start(compiled, options).await;
        Ok(Arc::new(
            started.map_err(|it| it.into_problem(config, key))?,
        ))
    }

    fn sink(
        &self,
        _: &ConnectorConfig,
        key: &Key,
        layout: &Layout,
    ) -> Result<Box<dyn Sink>, Problem> {
        let (name, fields, sink) = (key.to_string(), layout.fields.clone(), Capture::default());
        lock(&self.sinks).push((Output { name, fields }, sink.clone()));
        Ok(Box::new(sink))
    }

    fn dead_letter_sink(&self, _: &ConnectorConfig, _: &Key) -> Result<Box<dyn Sink>, Problem> {
        Ok(Box::new(self.dead_letters.clone()))
    }

    fn transactional_sinks(&self, _: &[(Key, &dyn Sink)]) -> Result<TransactionalSinks, Problem> {
        Err(Key::new("delivery").problem("a test has no transactions"))
    }

    fn dead_letter_source(
        &self,
        _: &ConnectorConfig,
        key: &Key,
    ) -> Result<Box<dyn Source>, Problem> {
        Err(key.problem("a test does not redrive"))
    }

    fn source_overlap(
        &self,
        _: &ConnectorConfig,
        _: &Key,
        _: Option<&Layout>,
    ) -> Option<SourceOverlap> {
        None
    }

    fn checkpoint(&self) -> Option<Checkpoint> {
        None
    }

    fn fixed_time(&self) -> Option<i64> {
        Some(self.input.recording.start_time().as_microsecond())
    }

    fn waits_for_source(&self) -> bool {
        false
    }
}
