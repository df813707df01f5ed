//! Keeps a consumer subscribed to its topics as they are created, deleted, or created again.

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

use rdkafka::consumer::Consumer;
use weir_core::ConnectorError;

use super::{context::KafkaConsumer, selection::TopicSelection};
use crate::kafka::client::{
    cluster::REQUEST_TIMEOUT,
    errors::{denied, transient},
    ffi::{self, AclOperation},
};

/// Records reach the reader only if their topic's id was checked this recently. librdkafka takes
/// longer than this to recover from a fetch that failed because the topic was deleted.
const MAX_CHECK_AGE: Duration = Duration::from_millis(400);

/// How often an idle topic's id is checked, and how soon a failed check is repeated.
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// Short, because nothing is polled during a check.
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);

/// After checks have failed for this long, the source fails, so that the step shows it as down.
/// librdkafka itself would wait out any outage silently.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(20);

pub(crate) struct Subscription {
    selection: TopicSelection,
    names: Vec<String>,
    /// How often a pattern is matched again.
    refresh_interval: Duration,
    listed: Instant,
    /// When each topic's id was last checked.
    checked: HashMap<String, Instant>,
    all_checked: Instant,
    /// When the first and the last of the consecutive failed checks ended.
    failed: Option<(Instant, Instant)>,
}

impl Subscription {
    pub fn new(selection: TopicSelection, refresh_interval: Duration) -> Self {
        Self {
            selection,
            names: Vec::new(),
            refresh_interval,
            listed: Instant::now(),
            checked: HashMap::new(),
            all_checked: Instant::now(),
            failed: None,
        }
    }

    pub fn subscribe(
        &mut self,
        consumer: &KafkaConsumer,
        names: Vec<String>,
    ) -> Result<(), ConnectorError> {
        if names == self.names {
            return Ok(());
        }
        let is_kept = |name: &String| names.binary_search(name).is_ok();
        self.checked.retain(|name, _| is_kept(name));
        let mut state = consumer.context().state();
        state.topic_ids.retain(|name, _| is_kept(name));
        state.partition_counts.retain(|name, _| is_kept(name));
        state.uncommitted.retain(|(name, _), _| is_kept(name));
        let joins = !consumer.context().keeps_state;
        state.is_joining |= joins && self.names.is_empty();
        drop(state);
        self.names = names;
        if !joins {
            return Ok(());
        }
        if self.names.is_empty() {
            consumer.unsubscribe();
            return Ok(());
        }
        let names = Vec::from_iter(self.names.iter().map(String::as_str));
        consumer.subscribe(&names).map_err(transient)
    }

    /// While a pattern matches nothing, there is no group to join.
    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    /// Matches the pattern again and checks the topics' ids, if either is due.
    pub fn refresh(&mut self, consumer: &KafkaConsumer) -> Result<(), ConnectorError> {
        if self.selection.is_pattern() && self.listed.elapsed() >= self.refresh_interval {
            let all = consumer
                .fetch_metadata(None, REQUEST_TIMEOUT)
                .map_err(transient);
            let names = all.and_then(|all| self.selection.matching_topics(&all, consumer));
            self.listed = Instant::now();
            let is_joining = consumer.context().state().is_joining;
            let only_adds =
                |new: &[String]| self.names.iter().all(|it| new.binary_search(it).is_ok());
            match names {
                // A broker does not rebalance for topics that a static member adds while it
                // rejoins, so add them later.
                Ok(names) if is_joining && !self.is_empty() && only_adds(&names) => {}
                Ok(names) => self.subscribe(consumer, names)?,
                Err(cause) => {
                    (consumer.context().errors).warn(&format!("cannot list topics: {cause}"))
                }
            }
        }
        match self.failed.is_some() || self.all_checked.elapsed() >= IDLE_CHECK_INTERVAL {
            true => self.check_all(consumer),
            false => Ok(()),
        }
    }

    pub fn check_all(&mut self, consumer: &KafkaConsumer) -> Result<(), ConnectorError> {
        self.all_checked = Instant::now();
        self.check(consumer, self.names.clone())
    }

    /// Checks the topics of records that were just polled, unless that was done recently.
    pub fn check_if_due(
        &mut self,
        consumer: &KafkaConsumer,
        names: BTreeSet<&str>,
    ) -> Result<(), ConnectorError> {
        let is_due =
            |name: &&str| (self.checked.get(*name)).is_none_or(|at| at.elapsed() > MAX_CHECK_AGE);
        let due = names
            .into_iter()
            .filter(is_due)
            .map(str::to_owned)
            .collect();
        self.check(consumer, due)
    }

    /// Checks the topics' ids. An unanswered check loses nothing: offsets are committed with the
    /// old id, so a later check, or the partition's next owner, restarts from the beginning.
    fn check(
        &mut self,
        consumer: &KafkaConsumer,
        names: Vec<String>,
    ) -> Result<(), ConnectorError> {
        if names.is_empty()
            || self
                .failed
                .is_some_and(|(_, last)| last.elapsed() < IDLE_CHECK_INTERVAL)
        {
            return Ok(());
        }
        let Ok(topics) = ffi::describe(consumer.client(), &names, false, CHECK_TIMEOUT) else {
            let first = self.failed.map_or_else(Instant::now, |(first, _)| first);
            self.failed = Some((first, Instant::now()));
            return match first.elapsed() < OUTAGE_TIMEOUT {
                true => Ok(()),
                false => Err(ConnectorError::Transient(format!(
                    "no broker has answered for {OUTAGE_TIMEOUT:?}"
                ))),
            };
        };
        self.failed = None;
        let now = Instant::now();
        self.checked.extend(names.into_iter().map(|it| (it, now)));
        consumer.context().check_topic_ids(&topics)
    }

    /// The error for a denied fetch. librdkafka does not say which topic was denied, so this asks.
    pub fn read_denied(&self, consumer: &KafkaConsumer) -> ConnectorError {
        let topics = ffi::describe(consumer.client(), &self.names, true, REQUEST_TIMEOUT);
        let topics = topics.unwrap_or_default().into_iter();
        let names = topics
            .filter(|it| it.denies(AclOperation::Read))
            .map(|it| it.name);
        match &Vec::from_iter(names)[..] {
            [] => denied("Read", "topic", &self.names),
            names => denied("Read", "topic", names),
        }
    }
}
