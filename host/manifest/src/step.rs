//! The sections of a step manifest that do not belong to one connector.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Child, ConnectorConfig, Count, Decode, Dedupe, Downstream, FieldRule, FieldType, Key, Lookup,
    Period, Rate, Shorthand, Size, Target,
};

/// One Weir step: a source, a child transformation, and where its results go.
// `S` and `T` differ from their defaults only while a manifest is parsed. See `Registry`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "Weir step manifest")]
pub struct Manifest<S = ConnectorConfig, T = Target> {
    /// The step's name in logs. Default: the manifest's file name without `.toml`.
    pub name: Option<String>,
    /// How often each record reaches its sink through kills and outages.
    #[serde(default)]
    pub delivery: Delivery,
    pub source: S,
    pub decode: Option<Decode>,
    /// What the child gets of each message, up to 4,096 fields. Default: the fields that the child
    /// says it reads, or else `message = "string"` or the source's columns.
    #[serde(default)]
    pub fields: IndexMap<String, Shorthand<FieldType, FieldRule>>,
    /// Tables whose values are added to the child's fields, in up to 16 sections.
    #[serde(default = "Vec::<Lookup<S>>::new")]
    pub lookup: Vec<Lookup<S>>,
    pub dedupe: Option<Dedupe>,
    #[serde(default)]
    pub batch: Batch,
    /// Without it, the step's fields go straight downstream.
    pub child: Option<Child>,
    /// Where the children's outputs go, in up to 256 sections. Each output needs at least one, and
    /// may have several.
    pub downstream: Vec<Downstream<T>>,
    #[serde(default)]
    pub errors: Errors,
    /// A sink for failed messages, each kept whole with the reason. It cannot be a `socket`,
    /// `http`, `reply`, `child`, `abort` or `discard`.
    pub dead_letter: Option<T>,
    pub replay: Option<Replay>,
    #[serde(default)]
    pub stop: Stop,
}

impl<S: Into<ConnectorConfig>, T: Into<Target>> Manifest<S, T> {
    /// Hides the types of the connectors' keys, which only the connectors know.
    pub(crate) fn erase_connectors(self) -> Manifest {
        let downstream = self.downstream.into_iter().map(|it| Downstream {
            from: it.from,
            keep: it.keep,
            filter: it.filter,
            select: it.select,
            target: it.target.into(),
        });
        Manifest {
            name: self.name,
            delivery: self.delivery,
            source: self.source.into(),
            decode: self.decode,
            fields: self.fields,
            lookup: Vec::from_iter(self.lookup.into_iter().map(Lookup::erase_connector)),
            dedupe: self.dedupe,
            batch: self.batch,
            child: self.child,
            downstream: downstream.collect(),
            errors: self.errors,
            dead_letter: self.dead_letter.map(Into::into),
            replay: self.replay,
            stop: self.stop,
        }
    }
}

impl Manifest {
    pub fn dead_letter_sink(&self) -> Option<&ConnectorConfig> {
        self.dead_letter.as_ref()?.sink()
    }

    /// Every sink, the one for dead letters last.
    pub fn sinks(&self) -> impl Iterator<Item = &ConnectorConfig> {
        let targets = self.downstream.iter().map(|it| &it.target);
        targets.chain(&self.dead_letter).filter_map(Target::sink)
    }

    /// The step's `[decode]` and those of its lookups, each with its key.
    pub fn decodes(&self) -> impl Iterator<Item = (Key, &Decode)> {
        let own = self.decode.iter().map(|it| (Key::new("decode"), it));
        let lookups = self.lookup.iter().enumerate();
        own.chain(lookups.filter_map(|(index, lookup)| {
            Some((Lookup::key(index).join("decode"), lookup.decode.as_ref()?))
        }))
    }

    /// The files that are read when the step is loaded, and that travel with it.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let components = self.children().map(|it| &*it.component);
        components.chain(self.schema_paths())
    }

    pub fn is_exactly_once(&self) -> bool {
        self.delivery == Delivery::ExactlyOnce
    }

    /// Whether the step keeps keyed state, for a child or for `[dedupe]`.
    pub fn has_state(&self) -> bool {
        self.dedupe.is_some() || self.children().any(|it| it.state.is_some())
    }

    /// The source's field that holds a message's body.
    pub fn body(&self) -> &str {
        self.decode.as_ref().map_or("message", |it| &it.from)
    }

    /// The step's own child if it has one, then its further children.
    pub fn children(&self) -> impl Iterator<Item = &Child> {
        let further = self.downstream.iter().filter_map(|to| match &to.target {
            Target::Child(child) => Some(&**child),
            _ => None,
        });
        self.child.iter().chain(further)
    }

    /// The same, each with its key.
    pub fn children_mut(&mut self) -> impl Iterator<Item = (Key, &mut Child)> {
        let further = self.downstream.iter_mut().enumerate();
        let further = further.filter_map(|(index, to)| match &mut to.target {
            Target::Child(child) => Some((Key::new("downstream").join(index), &mut **child)),
            _ => None,
        });
        let own = self.child.iter_mut().map(|it| (Key::new("child"), it));
        own.chain(further)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Delivery {
    /// A kill or a lost connection repeats the records of in-flight messages.
    #[default]
    #[serde(alias = "at_least_once")]
    AtLeastOnce,
    /// Records, dead letters, state and the source's position commit together. All sinks must be
    /// topics of the source's Kafka cluster, or tables of one PostgreSQL database, or files.
    #[serde(alias = "exactly_once")]
    ExactlyOnce,
}

/// The first of `size`, `duration` and `max_bytes` to be reached closes a batch; 0 turns one off.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Batch {
    /// Messages in a batch. Default: 1000, or 10000 if a child has `state` and the source is Kafka,
    /// a regular file or polled.
    pub size: Option<Count>,
    /// Time from the batch's first message.
    pub duration: Period,
    /// Bytes in a batch, up to 1 GiB. A larger message is a batch of its own.
    pub max_bytes: Size,
    /// Batches that run at once, up to 256. Default: the number of cores.
    pub concurrency: Option<Count>,
    /// The maximum of in-flight messages, up to 10 million. A value below `size` also closes
    /// batches, with a warning. Default: `size` × (`concurrency` + 2), and at least 64. From
    /// Kafka, a regular file or a polled source, up to four times that, if the step finishes so
    /// many in 50 ms, and with `delivery = "exactly-once"` up to 32 times that, in 250 ms. With an
    /// S3 sink that rolls, up to a million, as far as its memory allows.
    pub prefetch: Option<Count>,
    /// The maximum of messages read a second, or in another period as in `"30/1m"` and `"2/h"`; 0
    /// is no limit.
    pub rate: Rate,
    /// When a message is acknowledged.
    pub ack: Ack,
    /// Each sink gets its records in source order, at any concurrency.
    pub ordered: bool,
}

impl Batch {
    pub const MAX_CONCURRENCY: usize = 256;

    pub fn size(&self) -> Count {
        self.size.unwrap_or(Count(1000))
    }

    pub fn concurrency(&self) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        self.concurrency
            .map_or_else(cores, |count| count.0)
            .min(Self::MAX_CONCURRENCY)
    }
}

impl Default for Batch {
    fn default() -> Self {
        Self {
            size: None,
            duration: Period::seconds(1),
            max_bytes: Size::mebibytes(8),
            concurrency: None,
            prefetch: None,
            rate: Rate::default(),
            ack: Ack::Completed,
            ordered: true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Ack {
    /// Once every sink has confirmed all of its output records.
    Completed,
    /// As soon as it is read. A failure or a kill loses the in-flight messages.
    Received,
}

/// Saves each batch that a child fails on, for `weir replay`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Replay {
    /// The folder to save them in. It is created if missing.
    pub dir: PathBuf,
    /// What the folder may hold, including components. Once it is full, the step warns and saves
    /// nothing until you remove files.
    #[serde(default = "Replay::default_max_size")]
    pub max_size: Size,
}

impl Replay {
    fn default_max_size() -> Size {
        Size::mebibytes(256)
    }
}

/// What happens to a message that fails.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Errors {
    /// The total number of tries for a row or batch that the child asks to retry.
    pub attempts: Count,
    /// The wait before the second try. It doubles each time, up to a minute.
    pub backoff: Period,
    /// What happens to a failed message if there is no `dead_letter`, or if that refuses it.
    pub then: Then,
    /// Bisect a batch that crashes, to find the rows that cause it. With `false` the batch is not
    /// run again, and all its messages fail.
    pub isolate: bool,
    /// Fail the step when this many messages crash the child with no success between them; 0 is
    /// never.
    pub max_crashes: Count,
    /// How long to keep trying a source that has never answered; 0 is indefinitely.
    pub first_connect: Period,
}

impl Default for Errors {
    fn default() -> Self {
        Self {
            attempts: Count(3),
            backoff: Period::seconds(1),
            then: Then::Stop,
            isolate: true,
            max_crashes: Count(5),
            first_connect: Period::seconds(20),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Then {
    /// Fail the step, and leave the message in the source. Earlier messages are delivered and
    /// acknowledged.
    Stop,
    /// Refuse the message, so that the broker dead-letters or drops it.
    Reject,
    /// Return the message to the broker after `backoff`, to be delivered again.
    Requeue,
    /// Log the failure and acknowledge the message.
    Skip,
}

/// The first condition met ends the step cleanly; 0 turns one off.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Stop {
    /// Exactly this many messages. Any fetched beyond them return to the source.
    pub messages: Count,
    /// Time since the step started. If its source or a sink was never reached, the step fails
    /// instead.
    pub after: Period,
    /// Time spent waiting for a message since the last one.
    pub idle: Period,
    /// Time spent waiting for the first message. Default: `idle`.
    pub first_message: Option<Period>,
    /// How long in-flight batches may take after a signal, a failure or `after`.
    pub grace: Period,
}

impl Default for Stop {
    fn default() -> Self {
        Self {
            messages: Count(0),
            after: Period::default(),
            idle: Period::default(),
            first_message: None,
            grace: Period::seconds(20),
        }
    }
}
