//! One run of a step, which may be killed wherever it touches the world.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use tokio::{runtime::Handle, time::sleep};
use tokio_util::sync::CancellationToken;
use weir_core::{records::*, *};
use weir_manifest::{self as manifest, ConnectorConfig, Document, Key, Problem};
use weir_pipeline::*;
use weir_state::{Entry, MemoryStore, Metadata, StateMemory, Store};

use super::{child::Counter, sources::FakeSource, transactions, world::World};
use crate::{harness::millis, registry::Fakes};

pub const OUT: &str = "[[downstream]]\ntype = 'file'\npath = 'out'\n";

/// A machine, whose disk outlives each run.
pub struct Machine {
    pub number: usize,
    pub world: World,
    pub state_memory: usize,
    /// The names of the child's state fields.
    pub state_fields: Vec<&'static str>,
    pub stats: Arc<Stats>,
    folder: tempfile::TempDir,
    disk: Arc<Mutex<Disk>>,
}

/// Every write so far, where `Err` clears a shard, and how many of them are synced.
#[derive(Default)]
struct Disk {
    writes: Vec<Result<Vec<ShardChanges>, ShardId>>,
    synced: usize,
}

#[derive(Clone)]
pub struct Host {
    pub number: usize,
    pub world: World,
    pub killed: CancellationToken,
    pub shutdown: CancellationToken,
    checkpoint: Checkpoint,
    state_fields: Vec<&'static str>,
}

impl Machine {
    pub fn new(world: &World, number: usize) -> Self {
        Self {
            number,
            world: world.clone(),
            state_memory: usize::MAX,
            state_fields: vec!["count", "sum"],
            stats: Arc::default(),
            folder: tempfile::tempdir().unwrap(),
            disk: Arc::default(),
        }
    }

    pub fn host(&self) -> Host {
        Host {
            number: self.number,
            world: self.world.clone(),
            killed: CancellationToken::new(),
            shutdown: CancellationToken::new(),
            checkpoint: self.checkpoint(),
            state_fields: self.state_fields.clone(),
        }
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint::new(self.folder.path(), "step")
    }

    /// `sections` is a manifest from its `[child.state]` on. `None` if the host was killed.
    pub async fn run_host(&self, host: Host, sections: &str) -> Option<StepOutcome> {
        let mut step = host.plan(sections).await.unwrap();
        let (memory, disk) = (self.recover(), self.disk.clone());
        step.store = Some(Arc::new(CrashingStore {
            host: host.clone(),
            memory,
            disk,
        }));
        (step.state_memory, step.stats) = (StateMemory(self.state_memory), self.stats.clone());
        let running = step.run(Handle::current(), host.shutdown.clone());
        let running = tokio::time::timeout(millis(100_000_000), running);
        let outcome = host.killed.run_until_cancelled(running).await;
        let outcome = outcome.filter(|_| !host.killed.is_cancelled());
        host.killed.cancel();
        outcome.map(|it| it.expect("the step hangs"))
    }

    pub async fn ends(&self, sections: &str) {
        let outcome = self.run_host(self.host(), sections).await;
        assert!(
            matches!(outcome, Some(StepOutcome::Clean(_))),
            "{outcome:?}"
        );
    }

    pub async fn fails(&self, sections: &str) -> String {
        match self.run_host(self.host(), sections).await {
            Some(StepOutcome::Failed { cause, .. }) => cause,
            other => panic!("{other:?}"),
        }
    }

    /// The number of keys that the metadata of shard 0 gives, and that of all its entries.
    pub fn stored(&self) -> (u64, usize) {
        let store = self.recover();
        let entries = store.scan(0, b"", b"\xff", usize::MAX).unwrap();
        let is_bookkeeping = |it: &&Entry| b"mpr".contains(&it.0[0]);
        let keys = Metadata::load(&store, 0).unwrap().unwrap().keys;
        (
            keys,
            entries.iter().filter(|it| !is_bookkeeping(it)).count(),
        )
    }

    /// The store as after a power cut.
    fn recover(&self) -> MemoryStore {
        let (mut disk, memory) = (lock(&self.disk), MemoryStore::default());
        disk.synced = self
            .world
            .state()
            .random
            .usize(disk.synced..=disk.writes.len());
        let kept = disk.synced;
        disk.writes.truncate(kept);
        for write in &disk.writes {
            write
                .as_ref()
                .map_or_else(|it| memory.clear(*it), |it| memory.write(it))
                .unwrap();
        }
        memory
    }
}

impl Host {
    pub async fn plan(&self, sections: &str) -> Result<Step, Problem> {
        let delivery = self
            .world
            .state()
            .commit_point
            .map_or("", |_| "delivery = 'exactly-once'");
        let text =
            format!("{delivery}\n[source]\ntype = 'file'\n[child]\ncomponent = 'own'\n{sections}");
        let manifest = Document::new("step.toml", text).parse::<Fakes>(&|_| None)?;
        Step::plan(manifest, "step", self).await
    }

    /// Fails if the host is dead, which it may become here.
    pub fn maybe_die(&self) -> Result<(), ConnectorError> {
        let mut state = self.world.state();
        if state.random.f64() < state.chance / 5.0 {
            self.killed.cancel();
        }
        match self.killed.is_cancelled() {
            true => Err(ConnectorError::Transient("killed".to_owned())),
            false => Ok(()),
        }
    }

    pub fn maybe_fail(&self) -> Result<(), ConnectorError> {
        self.maybe_die()?;
        let mut state = self.world.state();
        match state.random.f64() < state.chance {
            true => Err(ConnectorError::Transient("by chance".to_owned())),
            false => Ok(()),
        }
    }
}

struct CrashingStore {
    host: Host,
    memory: MemoryStore,
    disk: Arc<Mutex<Disk>>,
}

impl CrashingStore {
    fn on_disk(&self, change: impl FnOnce(&mut Disk)) -> Result<(), String> {
        let mut disk = lock(&self.disk);
        self.host.maybe_die().map_err(|it| it.to_string())?;
        change(&mut disk);
        self.host.maybe_die().map_err(|it| it.to_string())
    }
}

impl Store for CrashingStore {
    fn get(&self, shard: ShardId, key: &[u8]) -> Result<Option<Bytes>, String> {
        self.memory.get(shard, key)
    }

    fn scan(
        &self,
        shard: ShardId,
        from: &[u8],
        to: &[u8],
        limit: usize,
    ) -> Result<Vec<Entry>, String> {
        // A store may return fewer entries than it is asked for.
        self.memory.scan(shard, from, to, limit.min(3))
    }

    fn write(&self, changes: &[ShardChanges]) -> Result<(), String> {
        self.on_disk(|disk| disk.writes.push(Ok(changes.to_vec())))?;
        self.memory.write(changes)
    }

    fn sync(&self) -> Result<(), String> {
        self.on_disk(|disk| disk.synced = disk.writes.len())
    }

    fn clear(&self, shard: ShardId) -> Result<(), String> {
        self.on_disk(|disk| disk.writes.push(Err(shard)))?;
        self.memory.clear(shard)
    }
}

/// Refuses a record of the key `unwanted`.
#[derive(Clone)]
struct FakeSink(Host, String);

#[async_trait]
impl Sink for FakeSink {
    fn description(&self) -> String {
        self.1.clone()
    }

    async fn connect(&mut self) -> Result<Box<dyn SinkWriter>, ConnectorError> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl SinkWriter for FakeSink {
    async fn write(&mut self, records: &Records) -> Result<WriteOutcome, ConnectorError> {
        let delay = self.0.world.state().random.u64(..30);
        sleep(millis(delay)).await;
        self.0.maybe_fail()?;
        let (accepted, refused) = screen(&self.1, records);
        self.0.world.deliver(accepted);
        Ok(refused.into())
    }
}

/// The records that a sink accepts, each with the sink's name, and those that it refuses.
pub fn screen(sink: &str, records: &Records) -> (Vec<(String, String)>, Vec<RowFailure>) {
    let (mut accepted, mut refused) = (Vec::new(), Vec::new());
    for row in 0..records.rows() {
        let cells = records.columns().iter().map(|it| it.value(row).to_bytes());
        let text = String::from_utf8(cells.collect::<Vec<_>>().join(&b'|')).unwrap();
        match sink == "out" && text.contains("unwanted") {
            true => refused.push(RowFailure::new(row, "the sink will not have it")),
            false => accepted.push((sink.to_owned(), text)),
        }
    }
    (accepted, refused)
}

#[async_trait]
impl StepFactory for Host {
    fn source(&self) -> Result<Box<dyn Source>, Problem> {
        Ok(Box::new(FakeSource::new(self.clone())))
    }

    fn table(
        &self,
        _: &manifest::Lookup,
        _: &manifest::Manifest,
    ) -> Result<Box<dyn TableSource>, Problem> {
        unreachable!("lookups are tested end to end")
    }

    fn declared_fields(&self) -> Option<&[Field]> {
        None
    }

    async fn child(
        &self,
        config: &manifest::Child,
        _: &Key,
        input: &[Field],
        keyed: Option<&KeyedSetup>,
    ) -> Result<Arc<dyn Child>, Problem> {
        Ok(Arc::new(Counter::new(
            &self.world,
            config,
            input,
            keyed,
            &self.state_fields,
        )))
    }

    fn sink(
        &self,
        config: &ConnectorConfig,
        _: &Key,
        _: &Layout,
    ) -> Result<Box<dyn Sink>, Problem> {
        Ok(Box::new(FakeSink(
            self.clone(),
            config.keys::<String>().unwrap().clone(),
        )))
    }

    fn dead_letter_sink(
        &self,
        config: &ConnectorConfig,
        key: &Key,
    ) -> Result<Box<dyn Sink>, Problem> {
        self.sink(config, key, &Layout::of_dead_letters())
    }

    fn transactional_sinks(
        &self,
        sinks: &[(Key, &dyn Sink)],
    ) -> Result<TransactionalSinks, Problem> {
        Ok(transactions::sinks(
            self,
            sinks.iter().map(|it| it.1.description()).collect(),
        ))
    }

    fn dead_letter_source(&self, _: &ConnectorConfig, _: &Key) -> Result<Box<dyn Source>, Problem> {
        unreachable!("redrives are tested end to end")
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
        Some(self.checkpoint.clone())
    }

    fn waits_for_source(&self) -> bool {
        false
    }
}
