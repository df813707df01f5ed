//! A source, children and sinks that a test scripts and inspects.
//!
//! A message is a word, perhaps with orders after it, such as `a slow=50 refuse`. An order that
//! starts with a child's name and a colon is for that child; the others are for the step's own.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use async_trait::async_trait;
use tokio::{
    runtime::Handle,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;
use weir_manifest::{self as manifest, Document, Key, Problem, Target};
use weir_pipeline::{records::*, *};

#[derive(Clone)]
pub struct World {
    state: Arc<Mutex<State>>,
    pub shutdown: CancellationToken,
    start: Instant,
}

#[derive(Default)]
pub struct State {
    /// What the source holds, and when each message arrives.
    pub ready: VecDeque<(Duration, Vec<u8>)>,
    /// The source stays open once it is empty.
    pub endless: bool,
    pub acknowledged: Vec<String>,
    pub rejected: Vec<String>,
    /// The connection breaks at this many settlements from now.
    pub break_at_settlement: Option<usize>,
    pub most_held: usize,
    /// The size of each batch that the step's own child got, and when.
    pub batches: Vec<(usize, Duration)>,
    pub running: usize,
    pub most_running: usize,
    /// Each sink's records, with their fields joined by `|`.
    pub delivered: BTreeMap<String, Vec<String>>,
    pub sinks_down_until: Duration,
    tries: BTreeMap<String, u64>,
    pub totals: Totals,
}

pub fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn numbers(range: std::ops::Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

pub const OUT: &str = "[[downstream]]\nfrom = 'rows'\ntype = 'file'\npath = 'out'\n";

impl World {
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

    /// The first word of each message that is still in the source.
    pub fn left(&self) -> Vec<String> {
        self.state().ready.iter().map(|(_, it)| word(it)).collect()
    }

    /// `sections` is a manifest without its source and child.
    pub async fn plan(&self, sections: &str) -> Result<Step, Problem> {
        let text =
            format!("[source]\ntype = 'file'\npath = ''\n[child]\ncomponent = 'own'\n{sections}");
        Step::plan(Document::new("step.toml", text).parse(&|_| None)?, self).await
    }

    pub async fn run(&self, sections: &str) -> Ending {
        let step = self.plan(sections).await.unwrap();
        let stats = step.stats.clone();
        let running = step.run(Handle::current(), self.shutdown.clone());
        let ending = tokio::time::timeout(Duration::from_secs(1_000_000), running).await;
        self.state().totals = stats.totals();
        ending.expect("the step hangs")
    }

    pub async fn ends(&self, sections: &str) -> String {
        match self.run(sections).await {
            Ending::Clean(reason) => reason,
            Ending::Failed(cause) => panic!("{cause}"),
        }
    }

    pub async fn fails(&self, sections: &str) -> String {
        match self.run(sections).await {
            Ending::Clean(reason) => panic!("it ended cleanly: {reason}"),
            Ending::Failed(cause) => cause,
        }
    }
}

fn word(message: &[u8]) -> String {
    let text = String::from_utf8_lossy(message);
    text.split(' ').next().unwrap().to_owned()
}

#[async_trait]
impl Parts for World {
    fn source(&self) -> Result<Box<dyn Source>, Problem> {
        let offer = Offer {
            fields: vec![
                Field::new("message", FieldType::Binary),
                Field::new("word", FieldType::String),
            ],
            defaults: vec!["message".to_owned()],
            position: "message",
            rejects: true,
            ..Offer::default()
        };
        Ok(Box::new(Queue(self.clone(), offer)))
    }

    async fn child(
        &self,
        config: &manifest::Child,
        _: &Key,
        input: &[Field],
    ) -> Result<Arc<dyn Child>, Problem> {
        let output = |name: &str, fields: &[Field]| Output {
            name: name.to_owned(),
            fields: fields.to_vec(),
        };
        let count = [Field::new("count", FieldType::Integer)];
        Ok(Arc::new(Obedient {
            world: self.clone(),
            name: config.name(),
            outputs: vec![output("rows", input), output("counts", &count)],
        }))
    }

    fn sink(&self, target: &Target, _: &Key, _: &Layout) -> Result<Box<dyn Sink>, Problem> {
        let Target::File(file) = target else { panic!() };
        Ok(Box::new(Shelf(
            self.clone(),
            file.path.display().to_string(),
        )))
    }
}

struct Queue(World, Offer);

#[async_trait]
impl Source for Queue {
    fn offer(&self) -> &Offer {
        &self.1
    }

    async fn connect(&mut self, demand: &Demand) -> Result<Box<dyn Subscription>, Fault> {
        Ok(Box::new(Connection {
            world: self.0.clone(),
            fields: demand.fields.clone(),
            held: VecDeque::new(),
            read: 0,
        }))
    }
}

struct Connection {
    world: World,
    fields: Vec<Field>,
    held: VecDeque<Vec<u8>>,
    read: u64,
}

#[async_trait]
impl Subscription for Connection {
    async fn read(&mut self, most: usize) -> Result<Option<Messages>, Fault> {
        let next = self.world.state().ready.front().map(|it| it.0);
        match next {
            Some(arrival) => sleep_until(self.world.start + arrival).await,
            None if self.world.state().endless => std::future::pending().await,
            None => return Ok(None),
        }
        let (now, mut state) = (self.world.now(), self.world.state());
        let count = state
            .ready
            .iter()
            .take(most)
            .take_while(|it| it.0 <= now)
            .count();
        let bodies: Vec<Vec<u8>> = state.ready.drain(..count).map(|it| it.1).collect();
        let words: Vec<String> = bodies.iter().map(|it| word(it)).collect();
        let columns = self.fields.iter().map(|field| match field.kind {
            FieldType::Binary => {
                ColumnBuilder::collect(field.kind, bodies.iter().map(|it| Value::Binary(it)))
            }
            _ => ColumnBuilder::collect(field.kind, words.iter().map(|it| Value::String(it))),
        });
        let messages = Messages {
            records: Records::new(count, columns.collect()),
            positions: (self.read + 1..).take(count).collect(),
            ..Messages::default()
        };
        self.read += count as u64;
        self.held.extend(bodies);
        state.most_held = state.most_held.max(self.held.len());
        Ok(Some(messages))
    }

    async fn settle(&mut self, count: usize, verdict: Verdict) -> Result<(), Fault> {
        let mut state = self.world.state();
        if let Some(left) = state.break_at_settlement {
            state.break_at_settlement = left.checked_sub(1);
            if left == 0 {
                return Err(Fault::Passing("the connection broke".to_owned()));
            }
        }
        for message in self.held.drain(..count) {
            match verdict {
                Verdict::Acknowledge => state.acknowledged.push(word(&message)),
                Verdict::Reject => state.rejected.push(word(&message)),
                Verdict::Requeue => state.ready.push_back((Duration::ZERO, message)),
            }
        }
        Ok(())
    }

    async fn close(self: Box<Self>) -> Result<(), Fault> {
        Ok(())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        for message in self.held.drain(..).rev() {
            self.world
                .state()
                .ready
                .push_front((Duration::ZERO, message));
        }
    }
}

/// Copies its rows to `rows`, and counts them in `counts`.
struct Obedient {
    world: World,
    name: String,
    outputs: Vec<Output>,
}

impl Obedient {
    /// The number after an order, or 1 if it has none.
    fn order(&self, input: &Records, row: usize, order: &str) -> Option<u64> {
        let prefix = match self.name.as_str() {
            "own" => order.to_owned(),
            name => format!("{name}:{order}"),
        };
        let text = String::from_utf8_lossy(&input.value(0, row).to_bytes()).into_owned();
        let mut orders = text
            .split(' ')
            .skip(1)
            .map(|it| it.split_once('=').unwrap_or((it, "1")));
        orders
            .find(|it| it.0 == prefix)
            .map(|it| it.1.parse().unwrap())
    }

    /// Whether a row that is to fail `times` times has yet to.
    fn still_fails(&self, input: &Records, row: usize, times: u64) -> bool {
        let mut state = self.world.state();
        let tries = state
            .tries
            .entry(word(&input.value(0, row).to_bytes()))
            .or_default();
        *tries += 1;
        *tries <= times
    }
}

#[async_trait]
impl Child for Obedient {
    fn outputs(&self) -> &[Output] {
        &self.outputs
    }

    async fn transform(&self, input: &Records) -> Result<Outcome, ChildFailure> {
        let any = |order: &str| {
            (0..input.rows()).find_map(|row| Some((row, self.order(input, row, order)?)))
        };
        if self.name == "own" {
            let mut state = self.world.state();
            state.batches.push((input.rows(), self.world.now()));
            state.running += 1;
            state.most_running = state.most_running.max(state.running);
        }
        sleep(millis(any("slow").map_or(0, |it| it.1))).await;
        self.world.state().running -= usize::from(self.name == "own");
        let reason = || "as ordered".to_owned();
        match (any("crash"), any("abort"), any("later")) {
            (Some(_), ..) => return Err(ChildFailure::Crash(reason())),
            (_, Some(_), _) => return Err(ChildFailure::Abort(reason())),
            (.., Some((row, times))) if self.still_fails(input, row, times) => {
                return Err(ChildFailure::Retry(reason()));
            }
            _ => {}
        }
        let (mut origins, mut refused) = (Vec::new(), Vec::new());
        for row in 0..input.rows() {
            let order = |order: &str| self.order(input, row, order);
            let retry = order("retry").is_some_and(|times| self.still_fails(input, row, times));
            if retry || order("refuse").is_some() {
                let (row, reason) = (row as u32, reason());
                refused.push(Refusal { row, retry, reason });
            } else {
                origins.extend((0..order("copies").unwrap_or(1)).map(|_| row as u32));
            }
        }
        let count = [Value::Integer((input.rows() - refused.len()) as i64)];
        let count = Records::new(1, vec![ColumnBuilder::collect(FieldType::Integer, count)]);
        let emitted = |records, origins| Emitted { records, origins };
        Ok(Outcome {
            outputs: vec![
                emitted(input.take(&origins), Some(origins)),
                emitted(count, None),
            ],
            refused,
            stop: any("stop").map(|_| reason()),
        })
    }
}

/// Takes a millisecond to write, and refuses a record with the order `unwanted`.
#[derive(Clone)]
struct Shelf(World, String);

#[async_trait]
impl Sink for Shelf {
    fn description(&self) -> String {
        self.1.clone()
    }

    async fn connect(&mut self) -> Result<Box<dyn Writer>, Fault> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Writer for Shelf {
    async fn write(&mut self, records: &Records) -> Result<Vec<RowFailure>, Fault> {
        sleep(millis(1)).await;
        let mut state = self.0.state();
        if self.0.now() < state.sinks_down_until {
            return Err(Fault::Passing("it is down".to_owned()));
        }
        let mut refused = Vec::new();
        for row in 0..records.rows() {
            let cells = records.columns().iter().map(|it| it.value(row).to_bytes());
            let text = String::from_utf8_lossy(&cells.collect::<Vec<_>>().join(&b'|')).into_owned();
            match text.contains(" unwanted") {
                true => refused.push(RowFailure::new(row, "the sink will not have it")),
                false => state
                    .delivered
                    .entry(self.1.clone())
                    .or_default()
                    .push(text),
            }
        }
        Ok(refused)
    }
}
