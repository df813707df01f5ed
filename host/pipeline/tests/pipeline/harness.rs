//! A source, children and sinks that a test scripts and inspects.
//!
//! A message is a word, perhaps with orders after it, such as `a slow=50 refuse`. An order that
//! starts with a child's name and a colon is for that child; the others are for the step's own.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use async_trait::async_trait;
use tokio::{runtime::Handle, time::Instant};
use tokio_util::sync::CancellationToken;
use weir_core::{records::*, *};
use weir_manifest::{self as manifest, ConnectorConfig, Document, Key, Problem};
use weir_pipeline::*;

use crate::{
    child::ScriptedChild,
    connectors::{FakeSink, FakeSource},
};

#[derive(Clone)]
pub struct Harness {
    state: Arc<Mutex<State>>,
    pub shutdown: CancellationToken,
    pub start: Instant,
}

#[derive(Default)]
pub struct State {
    /// What the source holds, and when each message arrives.
    pub ready: VecDeque<(Duration, Vec<u8>)>,
    /// The source stays open once it is empty.
    pub endless: bool,
    pub acknowledged: Vec<String>,
    pub rejected: Vec<String>,
    /// The connection breaks after this many more settlements.
    pub break_at_settlement: Option<usize>,
    pub most_held: usize,
    /// The size of each batch that the step's own child got, and when.
    pub batches: Vec<(usize, Duration)>,
    /// The outputs that the manifest reads. A child has no others, unless `has_all_outputs`.
    pub routed: BTreeSet<String>,
    pub has_all_outputs: bool,
    /// Rows on which a child began the order `work`.
    pub calls: usize,
    pub running: usize,
    pub most_running: usize,
    /// Each sink's records, with their fields joined by `|`.
    pub delivered: BTreeMap<String, Vec<String>>,
    pub sinks_down_until: Duration,
    /// The most records that a sink takes in one write, and why it defers the others.
    pub sink_capacity: Option<(usize, fn() -> Backpressure)>,
    /// The results of the source's next connection attempts. `None` is success.
    pub connects: VecDeque<Option<ConnectorError>>,
    pub connected_at: Vec<Duration>,
    /// The source never answers a settlement.
    pub is_frozen: bool,
    pub time_to_close: Duration,
    /// Messages that the source has lost when it connects.
    pub missed: Option<u64>,
    pub tries: BTreeMap<String, u64>,
    /// Every call of the source, a child or a sink may fail, with this chance.
    pub faults: Option<(fastrand::Rng, f64)>,
    /// The messages that have caused a random crash. Each causes at most one.
    pub flaked: BTreeSet<String>,
    /// How many records each sink had when each message was acknowledged.
    pub acknowledged_at: Vec<BTreeMap<String, usize>>,
    pub totals: Totals,
}

impl State {
    pub fn maybe_fail(&mut self) -> Result<(), ConnectorError> {
        match self
            .faults
            .as_mut()
            .is_some_and(|(random, chance)| random.f64() < *chance)
        {
            true => Err(ConnectorError::Transient("by chance".to_owned())),
            false => Ok(()),
        }
    }

    /// Returns `most`, or a random number up to it when faults are injected.
    pub fn some_of(&mut self, most: usize) -> usize {
        self.faults
            .as_mut()
            .map_or(most, |(random, _)| random.usize(1..=most))
    }
}

pub const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/decode");

pub const DEAD: &str = "[dead_letter]\ntype = 'file'\npath = 'dead'\n";

pub fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn numbers(range: std::ops::Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

pub const OUT: &str = "[[downstream]]\nfrom = 'rows'\ntype = 'file'\npath = 'out'\n";

impl Harness {
    pub fn new(messages: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        Self::timed(messages.into_iter().map(|it| (0, it)))
    }

    pub fn timed(messages: impl IntoIterator<Item = (u64, impl AsRef<[u8]>)>) -> Self {
        let ready = messages.into_iter();
        let state = State {
            ready: ready
                .map(|(at, it)| (millis(at), it.as_ref().to_vec()))
                .collect(),
            ..State::default()
        };
        Self {
            state: Arc::new(state.into()),
            shutdown: CancellationToken::new(),
            start: Instant::now(),
        }
    }

    pub fn endless(self) -> Self {
        self.state().endless = true;
        self
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn now(&self) -> Duration {
        self.start.elapsed()
    }

    pub fn delivered(&self, sink: &str) -> Vec<String> {
        self.state()
            .delivered
            .get(sink)
            .cloned()
            .unwrap_or_default()
    }

    pub fn letters(&self) -> Vec<serde_json::Value> {
        self.delivered("dead")
            .iter()
            .map(|it| it.parse().unwrap())
            .collect()
    }

    /// The first word of each dead letter's message.
    pub fn dead(&self) -> Vec<String> {
        let word =
            |letter: &serde_json::Value| letter["fields"]["word"].as_str().unwrap().to_owned();
        self.letters().iter().map(word).collect()
    }

    /// The first word of each message that is still in the source.
    pub fn left(&self) -> Vec<String> {
        self.state().ready.iter().map(|(_, it)| word(it)).collect()
    }

    /// `sections` is a manifest without its source and child.
    pub async fn plan(&self, sections: &str) -> Result<Step, Problem> {
        let text = format!("[source]\ntype = 'file'\n[child]\ncomponent = 'own'\n{sections}");
        let manifest =
            Document::new("step.toml", text).parse::<crate::registry::Fakes>(&|_| None)?;
        manifest.load_schemas(|path| Folder::unconfined(FIXTURES).open_file(path))?;
        self.plan_manifest(manifest).await
    }

    pub async fn plan_manifest(&self, manifest: manifest::Manifest) -> Result<Step, Problem> {
        self.state().routed = (manifest.downstream.iter())
            .filter_map(|it| it.from.clone())
            .collect();
        Step::plan(manifest, "step", self).await
    }

    pub async fn run(&self, sections: &str) -> StepOutcome {
        let step = self.plan(sections).await.unwrap();
        let stats = step.stats.clone();
        let running = step.run(Handle::current(), self.shutdown.clone());
        let ending = tokio::time::timeout(Duration::from_secs(1_000_000), running).await;
        self.state().totals = stats.totals();
        ending.expect("the step hangs")
    }

    pub async fn ends(&self, sections: &str) -> String {
        match self.run(sections).await {
            StepOutcome::Clean(reason) => reason,
            StepOutcome::Failed { cause, .. } => panic!("{cause}"),
        }
    }

    pub async fn fails(&self, sections: &str) -> String {
        match self.run(sections).await {
            StepOutcome::Clean(reason) => panic!("it ended cleanly: {reason}"),
            StepOutcome::Failed { cause, .. } => cause,
        }
    }
}

pub fn word(message: &[u8]) -> String {
    let text = String::from_utf8_lossy(message);
    text.split(' ').next().unwrap().to_owned()
}

#[async_trait]
impl StepFactory for Harness {
    fn source(&self) -> Result<Box<dyn Source>, Problem> {
        let fields = vec![
            Field::new("message", FieldType::Binary),
            Field::new("word", FieldType::String),
        ];
        let descriptor = SourceDescriptor {
            dead_letter_fields: fields.clone(),
            fields,
            defaults: vec!["message".to_owned()],
            position_unit: "message",
            can_reject: true,
            ..SourceDescriptor::default()
        };
        Ok(Box::new(FakeSource(self.clone(), descriptor)))
    }

    fn table(
        &self,
        _: &manifest::Lookup,
        _: &manifest::Manifest,
    ) -> Result<Box<dyn weir_core::TableSource>, Problem> {
        unreachable!("lookups are tested end to end")
    }

    fn declared_fields(&self) -> Option<&[Field]> {
        None
    }

    fn transactional_sinks(&self, _: &[(Key, &dyn Sink)]) -> Result<TransactionalSinks, Problem> {
        unreachable!("`keyed` has the sinks with transactions")
    }

    fn dead_letter_source(&self, _: &ConnectorConfig, _: &Key) -> Result<Box<dyn Source>, Problem> {
        unreachable!("redrives are tested end to end")
    }

    async fn child(
        &self,
        config: &manifest::Child,
        _: &Key,
        input: &[Field],
        _: Option<&KeyedSetup>,
    ) -> Result<Arc<dyn Child>, Problem> {
        let output = |name: &str, fields: &[Field]| Output {
            name: name.to_owned(),
            fields: fields.to_vec(),
        };
        let count = [Field::new("count", FieldType::Integer)];
        let mut outputs = vec![output("rows", input), output("counts", &count)];
        outputs.retain(|it| {
            let route = match config.name().as_str() {
                "own" => it.name.clone(),
                child => format!("{child}.{}", it.name),
            };
            let state = self.state();
            state.has_all_outputs || state.routed.contains(&route)
        });
        Ok(Arc::new(ScriptedChild {
            harness: self.clone(),
            name: config.name(),
            timeout: config.timeout,
            outputs,
        }))
    }

    fn sink(
        &self,
        config: &ConnectorConfig,
        _: &Key,
        _: &Layout,
    ) -> Result<Box<dyn Sink>, Problem> {
        let path: &String = config.keys().unwrap();
        Ok(Box::new(FakeSink(self.clone(), path.clone())))
    }

    fn dead_letter_sink(
        &self,
        config: &ConnectorConfig,
        key: &Key,
    ) -> Result<Box<dyn Sink>, Problem> {
        self.sink(config, key, &Layout::of_dead_letters())
    }

    /// The source reads the sinks `loop` and `feedback`, the latter on purpose.
    fn source_overlap(
        &self,
        config: &ConnectorConfig,
        key: &Key,
        _: Option<&Layout>,
    ) -> Option<SourceOverlap> {
        let path: &String = config.keys().unwrap();
        ["loop", "feedback"]
            .contains(&path.as_str())
            .then(|| SourceOverlap {
                problem: key.problem("the source reads this"),
                allows_records: path == "feedback",
            })
    }

    fn checkpoint(&self) -> Option<Checkpoint> {
        None
    }

    fn waits_for_source(&self) -> bool {
        false
    }
}
