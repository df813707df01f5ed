//! What a keyed child's method knows of its event, and what it asks of the host.

use std::marker::PhantomData;

use crate::Timestamp;

/// The key, the time and the window of an event. `K` is the key's type: see [`Key`](crate::Key).
///
/// A unit test makes its own, and then looks at what the method asked for:
///
/// ```
/// use std::time::Duration;
/// use weir::{Context, Timestamp};
///
/// let mut ctx = Context::new("boiler");
/// ctx.time = Timestamp(1_000_000);
/// ctx.set_timer(ctx.time + Duration::from_secs(2));
/// assert_eq!(ctx.timer(), Some(Timestamp(3_000_000)));
///
/// ctx.clear();
/// assert!(ctx.is_cleared() && ctx.timer().is_none());
/// ```
#[derive(Clone, Debug)]
pub struct Context<'a, K = &'a str> {
    pub key: K,
    /// The row's event time in `on_row`, the timer's in `on_timer`, and `end` in `on_close`.
    pub time: Timestamp,
    /// The window holds its start. Without windows, this is `time`.
    pub start: Timestamp,
    /// The window does not hold its end. Without windows, this is `time`.
    pub end: Timestamp,
    pub(super) timer: Option<Timestamp>,
    is_cleared: bool,
    /// The last of the methods below that changed something. Windows allow none of them.
    pub(super) called: Option<&'static str>,
    batch: PhantomData<&'a ()>,
}

impl<K> Context<'_, K> {
    /// For tests. Its times are all 1970-01-01 until you set them.
    #[inline]
    pub fn new(key: K) -> Self {
        Self {
            key,
            time: Timestamp(0),
            start: Timestamp(0),
            end: Timestamp(0),
            timer: None,
            is_cleared: false,
            called: None,
            batch: PhantomData,
        }
    }

    /// Has `on_timer` called once event time reaches `at`. A key has one timer, which this replaces.
    #[inline]
    pub fn set_timer(&mut self, at: Timestamp) {
        self.timer = Some(at);
        self.called = Some("set_timer");
    }

    #[inline]
    pub fn cancel_timer(&mut self) {
        self.timer = None;
        self.called = Some("cancel_timer");
    }

    /// Cancels the timer, and deletes the key's state when the method returns. If a timer is set
    /// after this, the key has that timer and the default state.
    #[inline]
    pub fn clear(&mut self) {
        self.timer = None;
        self.is_cleared = true;
        self.called = Some("clear");
    }

    /// The key's pending timer.
    #[inline]
    pub fn timer(&self) -> Option<Timestamp> {
        self.timer
    }

    /// Whether [`Self::clear`] was called.
    #[inline]
    pub fn is_cleared(&self) -> bool {
        self.is_cleared
    }
}
