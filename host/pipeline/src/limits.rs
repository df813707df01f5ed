//! How much a step takes into one batch, and how much it holds at once.

use std::time::Duration;

use weir_core::SourceDescriptor;
use weir_manifest::{Batch, Key, Problem};

/// One batch being filled and one being delivered, beside those that run.
const SPARE_BATCHES: usize = 2;

/// Without this, a broker's round trips would limit the throughput of tiny batches.
const MIN_DEFAULT_PREFETCH: usize = 64;

/// The default when batches have no `size` to derive it from.
const UNSIZED_PREFETCH: usize = 50_000;

/// Batches with state run one after the other, so their fixed cost limits the throughput.
const KEYED_BATCH_SIZE: usize = 10_000;

/// How many times the default a fast step may hold, if its source allows that.
const MAX_PREFETCH_GROWTH: usize = 4;

/// Likewise, for a step that holds the messages of one transaction while those of the next gather.
const MAX_TRANSACTIONAL_GROWTH: usize = 32;

/// The default for a step whose sink buffers. Its bytes are limited too, which is usually reached first.
const BUFFERED_PREFETCH: usize = 1_000_000;

/// `[batch]`, with its defaults worked out and the source's limit applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchLimits {
    pub size: usize,
    pub duration: Option<Duration>,
    pub max_bytes: Option<usize>,
    pub concurrency: usize,
    /// The most messages in flight.
    pub prefetch: usize,
    /// The limit while the step is slow. It equals `max_prefetch` unless that can grow.
    pub(crate) min_prefetch: usize,
    /// The limit while it is fast. Neither counts the messages that wait for a sink that buffers.
    pub(crate) max_prefetch: usize,
    /// The bytes of messages that may wait for such a sink.
    pub(crate) buffer_size: Option<usize>,
    /// It grows to as many messages as the step finishes in this time.
    pub(crate) growth_period: Duration,
}

impl BatchLimits {
    pub(crate) fn new(
        batch: &Batch,
        source: &SourceDescriptor,
        has_keyed_child: bool,
        warnings: &mut Vec<Problem>,
    ) -> Self {
        let key = Key::new("batch");
        let concurrency = batch.concurrency();
        let size = match batch.size {
            None if has_keyed_child && source.prefetch_can_grow => Some(KEYED_BATCH_SIZE),
            _ => batch.size().nonzero(),
        };
        let wanted = match (batch.prefetch, size) {
            (Some(prefetch), _) => prefetch.0,
            (None, Some(size)) => (size * (concurrency + SPARE_BATCHES)).max(MIN_DEFAULT_PREFETCH),
            (None, None) => UNSIZED_PREFETCH,
        };
        let prefetch = wanted.min(source.max_unsettled.unwrap_or(usize::MAX));
        if prefetch < wanted && batch.prefetch.is_some() {
            warnings.push(key.join("prefetch").problem(format!(
                "this source hands out at most {prefetch} messages at once, so `prefetch` is \
                 {prefetch}"
            )));
        }
        if batch.size().0 > prefetch {
            warnings.push(key.join("size").problem(format!(
                "only {prefetch} messages are held at once (`prefetch`), so batches close at \
                 {prefetch}, not {}",
                batch.size().0
            )));
        }
        let max_prefetch = match source.prefetch_can_grow && batch.prefetch.is_none() {
            true => prefetch * MAX_PREFETCH_GROWTH,
            false => prefetch,
        };
        Self {
            size: size.unwrap_or(prefetch).min(prefetch),
            duration: batch.duration.nonzero(),
            max_bytes: batch.max_bytes.nonzero(),
            concurrency,
            prefetch: max_prefetch,
            max_prefetch,
            buffer_size: None,
            min_prefetch: prefetch,
            growth_period: Duration::from_millis(50),
        }
    }

    pub(crate) fn allow_for_transactions(&mut self) {
        if self.prefetch > self.min_prefetch {
            self.prefetch = self.min_prefetch * MAX_TRANSACTIONAL_GROWTH;
            self.max_prefetch = self.prefetch;
            self.growth_period = Duration::from_millis(250);
        }
    }

    pub(crate) fn allow_for_buffer(
        &mut self,
        size: usize,
        batch: &Batch,
        source: &SourceDescriptor,
    ) {
        self.buffer_size = Some(size);
        if batch.prefetch.is_none() {
            let allowed = source.max_unsettled.unwrap_or(usize::MAX);
            self.prefetch = self.prefetch.max(BUFFERED_PREFETCH.min(allowed));
        }
    }

    pub(crate) fn held_batches(&self) -> usize {
        self.concurrency + SPARE_BATCHES
    }

    /// Reading pauses while the step holds this many bytes.
    pub(crate) fn held_bytes(&self) -> Option<usize> {
        Some(self.max_bytes? * self.held_batches())
    }
}

#[test]
fn only_a_keyed_child_on_a_source_with_a_backlog_gets_larger_batches_by_default() {
    let size = |size: Option<usize>, prefetch_can_grow, has_keyed_child| {
        let batch = Batch {
            size: size.map(weir_manifest::Count),
            ..Batch::default()
        };
        let source = SourceDescriptor {
            prefetch_can_grow,
            ..SourceDescriptor::default()
        };
        BatchLimits::new(&batch, &source, has_keyed_child, &mut Vec::new()).size
    };
    assert_eq!(size(None, true, true), 10_000);
    let others = [
        size(None, false, true),
        size(None, true, false),
        size(Some(1000), true, true),
    ];
    assert_eq!(others, [1000; 3]);
}
