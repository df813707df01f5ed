//! How many messages a step may have in flight now.
//!
//! A fast step needs more of them to cover its sink's round trips. A slow one must not have more,
//! or a rebalance or a stop would wait longer for it.

use std::time::Duration;

use tokio::time::Instant;

use crate::limits::BatchLimits;

pub(super) struct ReadWindow {
    min: usize,
    max: usize,
    period: Duration,
    period_start: Instant,
    /// The messages that were finished since then, and in the period before.
    current: usize,
    previous: usize,
}

impl ReadWindow {
    pub fn new(limits: &BatchLimits) -> Self {
        Self {
            min: limits.min_prefetch,
            max: limits.max_prefetch,
            period: limits.growth_period,
            period_start: Instant::now(),
            current: 0,
            previous: 0,
        }
    }

    pub fn finished(&mut self, count: usize) {
        if self.period_start.elapsed() >= self.period {
            self.previous = if self.is_stale() { 0 } else { self.current };
            (self.period_start, self.current) = (Instant::now(), 0);
        }
        self.current += count;
    }

    pub fn size(&self) -> usize {
        match self.is_stale() {
            true => self.min,
            false => self.current.max(self.previous).clamp(self.min, self.max),
        }
    }

    fn is_stale(&self) -> bool {
        self.period_start.elapsed() >= 2 * self.period
    }
}

#[tokio::test(start_paused = true)]
async fn the_window_is_large_only_while_the_step_is_fast() {
    let limits = BatchLimits::new(
        &Default::default(),
        &Default::default(),
        false,
        &mut Vec::new(),
    );
    let (min_prefetch, max_prefetch) = (4000, 16_000);
    let mut window = ReadWindow::new(&BatchLimits {
        min_prefetch,
        max_prefetch,
        ..limits
    });
    let mut size_at = async |millis_a_batch: u64| {
        for _ in 0..200 {
            tokio::time::advance(Duration::from_millis(millis_a_batch)).await;
            window.finished(1000);
        }
        window.size()
    };
    assert_eq!(size_at(5).await, 10_000);
    assert_eq!(size_at(20).await, 4000);
    assert_eq!(size_at(1).await, 16_000);
    tokio::time::advance(2 * limits.growth_period).await;
    assert_eq!(window.size(), 4000);
    window.finished(1000);
    assert_eq!(window.size(), 4000);
}
