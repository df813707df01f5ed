//! The nondeterministic input of one batch: clock readings, random bytes and HTTP responses.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use weir_core::records::lossless::Blob;

use super::exchange::Exchange;

/// The time in playback if the recording has no clock reading: 2025-01-01T00:00:00Z.
pub(super) const DEFAULT_TIME: Timestamp = Timestamp::constant(1_735_689_600, 0);

/// Its field names are keys of replay files and of test cases.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Recording {
    /// Each reading of the wall clock. In playback, the last one repeats.
    pub(super) clock: Vec<Timestamp>,
    /// Each reading of the monotonic clock, in nanoseconds.
    pub(super) monotonic: Vec<u64>,
    pub(super) random: Blob,
    pub(super) http: Vec<Exchange>,
}

impl Recording {
    /// The first reading of the wall clock in playback.
    pub fn start_time(&self) -> Timestamp {
        self.clock.first().copied().unwrap_or(DEFAULT_TIME)
    }
}
