//! The consumer's prefetch count.
//!
//! The broker limits messages and not bytes, so the window starts small and grows once the size of
//! the messages is known.

use std::collections::VecDeque;

use weir_core::ReadOptions;

const INITIAL_SIZE: u16 = 32;

pub(super) struct PrefetchWindow {
    pub size: u16,
    max_size: u16,
    max_bytes: usize,
    /// The bytes of each unsettled message that arrived at the current window size, oldest first.
    message_sizes: VecDeque<usize>,
    /// The unsettled messages from before the window grew, which the broker counts separately.
    before_growth: usize,
}

impl PrefetchWindow {
    pub fn new(options: &ReadOptions, can_grow: bool) -> Self {
        let max_size = options.prefetch.try_into().unwrap_or(u16::MAX);
        let max_bytes = options.prefetch_bytes.filter(|_| can_grow);
        Self {
            size: max_bytes.map_or(max_size, |_| max_size.min(INITIAL_SIZE)),
            max_size,
            max_bytes: max_bytes.unwrap_or(usize::MAX),
            message_sizes: VecDeque::new(),
            before_growth: 0,
        }
    }

    /// Tracks new messages, and returns true if the window has grown. It grows only when it is
    /// full, because then no delivery is in transit that a new consumer could overtake.
    pub fn track(&mut self, sizes: impl Iterator<Item = usize>) -> bool {
        if self.size == self.max_size {
            return false;
        }
        self.message_sizes.extend(sizes);
        if self.message_sizes.len() < self.size.into() {
            return false;
        }
        let mean = self.message_sizes.iter().sum::<usize>() / self.message_sizes.len();
        let fitting = (self.max_bytes / mean.max(1)).min(self.max_size.into()) as u16;
        let grows = fitting == self.max_size || fitting / 2 >= self.size;
        if grows {
            self.size = fitting;
            self.before_growth += std::mem::take(&mut self.message_sizes).len();
        }
        grows
    }

    /// Whether the broker waits for a settlement because the window has not grown to its maximum.
    pub fn is_full(&self) -> bool {
        self.size < self.max_size && self.message_sizes.len() >= self.size.into()
    }

    pub fn settle(&mut self, count: usize) {
        let before_growth = count.min(self.before_growth);
        self.before_growth -= before_growth;
        self.message_sizes
            .drain(..self.message_sizes.len().min(count - before_growth));
    }
}

#[cfg(test)]
mod tests {
    use std::iter::repeat_n;

    use super::*;

    fn window(prefetch_bytes: Option<usize>, can_grow: bool) -> PrefetchWindow {
        let options = ReadOptions {
            fields: Vec::new(),
            prefetch: 4000,
            prefetch_bytes,
            gaps: Default::default(),
            positions: Default::default(),
            transactions: None,
        };
        PrefetchWindow::new(&options, can_grow)
    }

    #[test]
    fn the_window_grows_only_when_full_and_within_the_byte_limit() {
        let mut window = window(Some(32_000), true);
        assert!(!window.track(repeat_n(1000, 32)));
        window.settle(32);
        assert!(!window.track(repeat_n(100, 31)));
        assert!(window.track(repeat_n(100, 1)));
        assert_eq!(window.size, 320);

        assert!(!window.track(repeat_n(0, 319)));
        window.settle(33);
        assert!(!window.track(repeat_n(0, 1)));
        assert!(window.track(repeat_n(0, 1)));
        assert_eq!(window.size, 4000);
    }

    #[test]
    fn a_window_that_cannot_grow_starts_at_its_maximum() {
        assert_eq!(window(None, true).size, 4000);
        assert_eq!(window(Some(32_000), false).size, 4000);
    }
}
