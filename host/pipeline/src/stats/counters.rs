//! A step's counters, taps and source lag.

use std::{
    fmt, future,
    pin::pin,
    sync::{Arc, Mutex, Weak},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};
use tokio::{
    sync::{Notify, broadcast},
    time::timeout,
};
use weir_core::{
    ShardId, SourceBacklog, lock,
    records::{Field, Records},
};
use weir_state::Store;

use super::{
    meter::{Meter, Sample},
    repeated::RepeatedFailures,
    stall::{Stall, StallDetector},
    state::StateStats,
};

/// The upper bounds of [`StatsSnapshot::latency`], in seconds.
pub const LATENCY_BOUNDS: [f64; 15] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0,
];

/// A source that has stopped answering must not hold up whoever asks for its lag.
const LAG_TIMEOUT: Duration = Duration::from_millis(500);

/// A tap that falls further behind than this many batches misses some.
const TAP_BACKLOG: usize = 16;

/// These may outlive one run of their step, and go on counting in the next.
pub struct Stats {
    counters: Mutex<StatsSnapshot>,
    meter: Mutex<Meter>,
    source_backlog: Mutex<Option<Arc<dyn SourceBacklog>>>,
    store: Mutex<Option<Weak<dyn Store>>>,
    tap: broadcast::Sender<Arc<TapSample>>,
    changed: Arc<Notify>,
    pub(crate) repeated_failures: RepeatedFailures,
    pub(crate) stalls: StallDetector,
}

#[derive(Clone, Debug, Default)]
pub struct StatsSnapshot {
    pub totals: Totals,
    /// Messages that were settled and did not fail.
    pub processed: u64,
    /// Times that the source had lost messages before they were read.
    pub gaps: u64,
    /// The messages in those gaps, as far as the source can count them.
    pub missed: u64,
    pub first_message: Option<Timestamp>,
    pub last_message: Option<Timestamp>,
    /// Read and not yet settled.
    pub held_messages: usize,
    pub held_bytes: usize,
    /// CPU time spent on decoding and in children.
    pub cpu: Duration,
    /// A histogram of the time from a batch's first message to its delivery. The last bucket has
    /// no upper bound.
    pub latency: [u64; LATENCY_BOUNDS.len() + 1],
    pub latency_sum: Duration,
    /// `None` for a step without keyed state.
    pub state: Option<StateStats>,
}

/// Records on their way into the step's child, or out of a child.
pub struct TapSample {
    /// `None` for the input.
    pub output: Option<String>,
    pub fields: Vec<Field>,
    pub records: Records,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// Messages taken from the source.
    pub read: u64,
    /// Records delivered, each counted once however many sinks it went to.
    pub emitted: u64,
    /// Messages that produced no output record.
    pub filtered: u64,
    /// Messages that could not be decoded, transformed or delivered.
    pub failed: u64,
}

impl Default for Stats {
    fn default() -> Self {
        Self::new(Arc::default())
    }
}

impl Stats {
    /// `changed` is notified whenever messages come or go.
    pub fn new(changed: Arc<Notify>) -> Self {
        Self {
            counters: Mutex::default(),
            meter: Mutex::default(),
            source_backlog: Mutex::default(),
            store: Mutex::default(),
            tap: broadcast::Sender::new(TAP_BACKLOG),
            changed,
            repeated_failures: RepeatedFailures::default(),
            stalls: StallDetector::default(),
        }
    }

    pub fn snapshot(&self) -> StatsSnapshot {
        lock(&self.counters).clone()
    }

    pub fn totals(&self) -> Totals {
        lock(&self.counters).totals
    }

    /// Asks the source, if it is connected and can tell.
    pub async fn lag(&self) -> Option<u64> {
        let backlog = lock(&self.source_backlog).clone()?;
        timeout(LAG_TIMEOUT, backlog.lag()).await.ok()?
    }

    /// See [`SourceBacklog::lag_bytes`].
    pub fn lag_bytes(&self) -> Option<u64> {
        lock(&self.source_backlog).as_ref()?.lag_bytes()
    }

    /// Messages processed a second, over the last few seconds.
    pub fn rate(&self) -> f64 {
        lock(&self.meter).rate(Instant::now())
    }

    /// `None` if nothing has finished or failed since the previous call.
    pub fn take_sample(&self) -> Option<Sample> {
        lock(&self.meter).take_sample()
    }

    pub fn stall(&self) -> Option<Stall> {
        self.stalls.stall()
    }

    /// The committed state of a running step. The step cannot start again while this is held.
    pub fn store(&self) -> Option<Arc<dyn Store>> {
        lock(&self.store).as_ref()?.upgrade()
    }

    pub(crate) fn set_store(&self, store: &Arc<dyn Store>) {
        *lock(&self.store) = Some(Arc::downgrade(store));
        self.update_state(|it| it.restores.clear());
    }

    /// For a stopped step whose state has been replaced.
    pub fn set_state_size(&self, keys: u64, bytes: u64) {
        self.update_state(|it| (it.keys, it.bytes, it.watermark) = (keys, bytes, None));
    }

    pub(crate) fn update_state(&self, update: impl FnOnce(&mut StateStats)) {
        let mut counters = lock(&self.counters);
        let state = counters.state.get_or_insert_default();
        let before = state.clone();
        update(state);
        if *state != before {
            self.changed.notify_one();
        }
    }

    pub(crate) fn add_restored(&self, shard: ShardId, done: u64, remaining: u64) {
        self.update_state(|state| {
            let progress = state.restores.entry(shard).or_default();
            (progress.done, progress.remaining) = (progress.done + done, remaining);
        });
    }

    pub(crate) fn add_gap(&self, missed: u64) {
        let mut counters = lock(&self.counters);
        counters.gaps += 1;
        counters.missed = counters.missed.saturating_add(missed);
        self.changed.notify_one();
    }

    pub fn tap(&self) -> broadcast::Receiver<Arc<TapSample>> {
        self.tap.subscribe()
    }

    pub(crate) fn send_to_taps(&self, samples: impl FnOnce() -> Vec<TapSample>) {
        if self.tap.receiver_count() > 0 {
            (samples().into_iter()).for_each(|it| drop(self.tap.send(Arc::new(it))));
        }
    }

    pub(crate) fn set_source_backlog(&self, backlog: Option<Arc<dyn SourceBacklog>>) {
        *lock(&self.source_backlog) = backlog;
    }

    pub(crate) fn add(&self, more: Totals) {
        let mut counters = lock(&self.counters);
        counters.totals.read += more.read;
        counters.totals.emitted += more.emitted;
        counters.totals.filtered += more.filtered;
        counters.totals.failed += more.failed;
        if more.failed > 0 {
            lock(&self.meter).note(Instant::now(), 0, more.failed, None);
        }
        if more.read > 0 {
            counters.last_message = Some(Timestamp::now());
            counters.first_message = counters.first_message.or(counters.last_message);
        }
        self.changed.notify_one();
    }

    pub(crate) fn finish_batch(&self, processed: usize, latency: Duration) {
        let mut counters = lock(&self.counters);
        counters.processed += processed as u64;
        counters.latency[LATENCY_BOUNDS.partition_point(|it| *it < latency.as_secs_f64())] += 1;
        counters.latency_sum += latency;
        lock(&self.meter).note(Instant::now(), processed as u64, 0, Some(latency));
    }

    pub(crate) fn hold(&self, messages: usize, bytes: usize) {
        let mut counters = lock(&self.counters);
        (counters.held_messages, counters.held_bytes) = (messages, bytes);
    }

    /// Counts the time that a thread spends on `work`.
    pub(crate) async fn timed<T>(&self, work: impl Future<Output = T>) -> T {
        let now = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        let mut work = pin!(work);
        future::poll_fn(|context| {
            let (started, polled) = (now(), work.as_mut().poll(context));
            lock(&self.counters).cpu += now().saturating_sub(started);
            polled
        })
        .await
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "read {}, emitted {}, filtered {}, failed {}",
            self.read, self.emitted, self.filtered, self.failed
        )
    }
}
