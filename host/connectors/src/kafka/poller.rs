//! The thread that polls a consumer. It never stops doing so, or the group would evict it: when
//! the step has no room, it pauses the partitions instead.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use rdkafka::{
    Message,
    consumer::Consumer,
    error::{KafkaError, RDKafkaErrorCode},
    message::BorrowedMessage,
};
use tokio::{runtime::Handle, sync::mpsc::Sender, time::timeout};
use weir_pipeline::{Fault, records::Field};

use super::{
    cluster::passing,
    columns::{Chunk, Gathering},
    leases::{Lease, Member},
};

const CHUNK_MESSAGES: usize = 1000;
const CHUNK_BYTES: usize = 1 << 20;
const POLL: Duration = Duration::from_millis(100);

/// Pausing throws away what was fetched ahead, so a short wait for room is better.
const WAIT_BEFORE_PAUSE: Duration = Duration::from_millis(500);

/// `None` is the end.
pub(super) type Polled = Result<Option<Chunk>, Fault>;

pub(super) struct Poller {
    member: Arc<Member>,
    fields: Vec<Field>,
    /// In a redrive, where each partition that is not yet read to its end ended at the start.
    ends: Option<HashMap<i32, i64>>,
    /// The leases by topic and partition, as of this rebalance.
    leases: HashMap<String, HashMap<i32, Lease>>,
    generation: u64,
    waiting: VecDeque<Polled>,
}

impl Poller {
    pub fn new(member: Arc<Member>, fields: Vec<Field>, ends: Option<HashMap<i32, i64>>) -> Self {
        Self {
            member,
            fields,
            ends,
            leases: HashMap::new(),
            generation: 0,
            waiting: VecDeque::new(),
        }
    }

    /// Polls until the group has given out its partitions, so that `stop.idle` does not count that.
    pub fn join(&mut self, patience: Duration, is_wanted: impl Fn() -> bool) -> Result<(), Fault> {
        let start = Instant::now();
        while self.generation == 0 && start.elapsed() < patience && is_wanted() {
            self.gather(POLL)?;
        }
        Ok(())
    }

    /// Returns when the step has gone.
    pub fn run(mut self, step: &Sender<Polled>, runtime: &Handle) {
        let _timers = runtime.enter();
        let (mut applied, mut is_over) = ((self.generation, false), false);
        while !step.is_closed() {
            let is_held_back = !self.waiting.is_empty();
            match self.gather(if is_held_back { Duration::ZERO } else { POLL }) {
                _ if is_over => {}
                Ok(()) if !self.ends.as_ref().is_some_and(HashMap::is_empty) => {}
                ending => {
                    is_over = true;
                    self.waiting.push_back(ending.map(|()| None));
                }
            }
            while !self.waiting.is_empty() {
                let Ok(Ok(room)) = runtime.block_on(timeout(WAIT_BEFORE_PAUSE, step.reserve()))
                else {
                    break;
                };
                room.send(self.waiting.pop_front().expect("it is not empty"));
            }
            // A partition that comes back is as paused as when it left, and a new one is not.
            let wanted = (self.generation, is_over || !self.waiting.is_empty());
            if wanted != applied && self.set_paused(wanted.1).is_ok() {
                applied = wanted;
            }
        }
    }

    fn set_paused(&self, paused: bool) -> Result<(), KafkaError> {
        let partitions = self.member.assignment()?;
        match paused {
            true => self.member.pause(&partitions),
            false => self.member.resume(&partitions),
        }
    }

    /// Adds to `waiting` what arrives within `patience`, and whatever is there right behind it.
    fn gather(&mut self, mut patience: Duration) -> Result<(), Fault> {
        let member = self.member.clone();
        let mut gathering = Gathering::new(&self.fields);
        let mut polled = Ok(());
        while polled.is_ok() && gathering.count() < CHUNK_MESSAGES && gathering.bytes < CHUNK_BYTES
        {
            // A rebalance ends a poll with nothing, so the leases below are never out of date.
            match member.poll(std::mem::take(&mut patience)) {
                Some(Ok(record)) => self.accept(&record, &mut gathering),
                Some(Err(error)) => polled = self.judge(error),
                None => break,
            }
        }
        if gathering.count() > 0 {
            self.waiting.push_back(Ok(Some(gathering.finish())));
        }
        polled.and(self.follow_rebalances())?;
        member.context().errors.check_fence()
    }

    fn accept(&mut self, record: &BorrowedMessage<'_>, gathering: &mut Gathering) {
        let (partition, offset) = (record.partition(), record.offset());
        if let Some(ends) = &mut self.ends {
            let end = ends.get(&partition).copied().unwrap_or(0);
            if offset + 1 >= end {
                ends.remove(&partition);
            }
            if offset >= end {
                return;
            }
        }
        let leases = self.leases.get(record.topic());
        if let Some(lease) = leases.and_then(|leases| leases.get(&partition)) {
            gathering.push(record, lease);
        }
    }

    fn judge(&mut self, error: KafkaError) -> Result<(), Fault> {
        use RDKafkaErrorCode::{
            BadCompression, GroupAuthorizationFailed, NotImplemented, TopicAuthorizationFailed,
        };
        match error {
            // Transaction markers and compaction may leave no record at the last offset.
            KafkaError::PartitionEOF(partition) => {
                self.ends.as_mut().map(|ends| ends.remove(&partition));
                Ok(())
            }
            KafkaError::MessageConsumptionFatal(_) => Err(passing(error)),
            KafkaError::MessageConsumption(
                code @ (TopicAuthorizationFailed | GroupAuthorizationFailed),
            ) => Err(Fault::Permanent(format!(
                "{code}; check the cluster's ACLs"
            ))),
            // librdkafka would pass over these records.
            KafkaError::MessageConsumption(
                code @ (BadCompression | NotImplemented | RDKafkaErrorCode::BadMessage),
            ) => Err(Fault::Permanent(format!("records cannot be read: {code}"))),
            _ => Ok(()),
        }
    }

    fn follow_rebalances(&mut self) -> Result<(), Fault> {
        let state = self.member.context().state();
        if let Some(error) = &state.failure {
            self.leases.clear();
            return Err(passing(error.clone()));
        }
        if state.generation != self.generation {
            self.generation = state.generation;
            self.leases.clear();
            for lease in state.leases() {
                let of_topic = self.leases.entry(lease.topic.clone()).or_default();
                of_topic.insert(lease.partition, lease.clone());
            }
        }
        Ok(())
    }
}
