//! What outlives a host: the source's messages, the sinks' records and the disks.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use fastrand::Rng;
use tokio::time::Instant;
use weir_core::{records::*, *};
use weir_pipeline::CommitPoint;

pub const SECOND: i64 = 1_000_000;

#[derive(Clone, Debug)]
pub struct Event {
    pub id: i64,
    pub key: Option<String>,
    /// In seconds.
    pub at: i64,
    /// What the child does with it, such as `refuse`.
    pub order: &'static str,
    pub arrival: Duration,
}

pub fn event(id: i64, key: &str, at: i64) -> Event {
    let (key, order, arrival) = (Some(key.to_owned()), "", Duration::ZERO);
    Event {
        id,
        key,
        at,
        order,
        arrival,
    }
}

impl Event {
    pub fn with(self, order: &'static str) -> Self {
        Self { order, ..self }
    }

    pub fn arriving(self, seconds: u64) -> Self {
        let arrival = Duration::from_secs(seconds);
        Self { arrival, ..self }
    }
}

/// `user` is a copy of `key` that the source's partitions are not known to follow.
pub fn fields() -> Vec<Field> {
    use FieldType::{Integer, String, Timestamp};
    let all = [
        ("id", Integer),
        ("at", Timestamp),
        ("order", String),
        ("key", String),
        ("user", String),
    ];
    all.map(|(name, kind)| Field::new(name, kind)).into()
}

pub fn to_messages(events: &[Event], fields: &[Field], positions: Vec<Position>) -> Messages {
    let columns = fields.iter().map(|field| {
        let values = events.iter().map(|it| match &*field.name {
            "id" => Value::Integer(it.id),
            "at" => Value::Timestamp(it.at * SECOND),
            "order" => Value::String(it.order),
            _ => it.key.as_deref().map_or(Value::Null, Value::String),
        });
        ColumnBuilder::collect(field.kind, values)
    });
    let records = Records::new(events.len(), columns.collect());
    Messages {
        records,
        positions,
        ..Messages::default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SourceKind {
    /// Resumes from a stored position, and ends.
    File,
    /// Redelivers what is not acknowledged.
    Queue,
    /// Has partitions, and a changelog.
    Log,
}

pub struct WorldState {
    pub partitions: Vec<Vec<Event>>,
    /// For each partition, the messages that are acknowledged or committed.
    pub offsets: Vec<usize>,
    /// For each shard.
    pub changelogs: Vec<Vec<Change>>,
    /// The connection that owns each shard, and the host that should.
    pub owners: Vec<(Option<u64>, usize)>,
    pub connections: u64,
    /// Each sink's records, with their fields joined by `|`.
    pub delivered: BTreeMap<String, Vec<String>>,
    pub random: Rng,
    /// Of a fault, and a tenth of it of a kill, wherever one can happen.
    pub chance: f64,
    /// The source answers nothing until then.
    pub down_until: Duration,
    pub calls_at_once: (usize, usize),
    /// The most rows that a call has had.
    pub largest_call: usize,
    pub is_transactional: bool,
    /// Steps deliver exactly once, and commit there.
    pub commit_point: Option<CommitPoint>,
    pub database: Database,
}

/// What the sinks' database holds beside their records.
#[derive(Default)]
pub struct Database {
    /// By partition: the connection that claimed it last, and its position.
    pub partitions: BTreeMap<String, (u64, serde_json::Value)>,
    pub shards: BTreeMap<ShardId, Vec<Change>>,
}

#[derive(Clone)]
pub struct World {
    pub kind: SourceKind,
    pub start: Instant,
    state: Arc<Mutex<WorldState>>,
}

impl World {
    pub fn new(kind: SourceKind, partitions: Vec<Vec<Event>>) -> Self {
        let count = partitions.len();
        let state = WorldState {
            partitions,
            offsets: vec![0; count],
            changelogs: vec![Vec::new(); count],
            owners: vec![(None, 0); count],
            connections: 0,
            delivered: BTreeMap::new(),
            random: Rng::with_seed(1),
            chance: 0.0,
            down_until: Duration::ZERO,
            calls_at_once: (0, 0),
            largest_call: 0,
            is_transactional: false,
            commit_point: None,
            database: Database::default(),
        };
        let (start, state) = (Instant::now(), Arc::new(state.into()));
        Self { kind, start, state }
    }

    pub fn state(&self) -> MutexGuard<'_, WorldState> {
        self.state.lock().unwrap()
    }

    pub fn deliver(&self, records: Vec<(String, String)>) {
        for (sink, text) in records {
            self.state().delivered.entry(sink).or_default().push(text);
        }
    }

    pub fn delivered(&self, sink: &str) -> Vec<String> {
        (self.state().delivered.get(sink).cloned()).unwrap_or_default()
    }

    pub fn letters(&self) -> Vec<serde_json::Value> {
        (self.delivered("dead").iter().map(|it| it.parse().unwrap())).collect()
    }

    pub fn is_consumed(&self) -> bool {
        let state = self.state();
        (state.offsets.iter().copied()).eq(state.partitions.iter().map(Vec::len))
    }

    /// Up to `most` of a partition's messages that have arrived, from `from` on.
    pub fn arrived(&self, partition: usize, from: usize, most: usize) -> Vec<Event> {
        let mut state = self.state();
        let most = if state.chance > 0.0 {
            state.random.usize(1..=most.min(20))
        } else {
            most
        };
        let events = state.partitions[partition].iter().skip(from).take(most);
        (events
            .take_while(|it| it.arrival <= self.start.elapsed())
            .cloned())
        .collect()
    }
}
