//! Records the clocks, random bytes and HTTP responses that an instance sees, or plays them back.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use sha2::{Digest, Sha256};
use wasmtime_wasi::{HostMonotonicClock, HostWallClock};
use weir_core::lock;

use super::{
    exchange::{Exchange, RequestKey},
    recording::{DEFAULT_TIME, Recording},
};

// A child that spins on its clock must not fill the host's memory.
const MAX_READINGS: usize = 100_000;
const MAX_RANDOM_BYTES: usize = 4 << 20;

/// Records or plays back for one instance. Clones share their state.
#[derive(Clone)]
pub(crate) struct Recorder(Arc<Mutex<Mode>>);

enum Mode {
    Record {
        recording: Recording,
        started: Instant,
        /// What `init` saw, which every batch of a reused instance starts from.
        after_init: Recording,
    },
    Play(Playback),
}

struct Playback {
    recording: Arc<Recording>,
    started: Instant,
    // How much of each sequence has been played.
    clock: usize,
    monotonic: usize,
    random: usize,
    /// For each request, the indexes of its responses in `recording.http`.
    responses: HashMap<RequestKey, VecDeque<usize>>,
}

impl Recorder {
    pub fn record() -> Self {
        Self::new(Mode::Record {
            recording: Recording::default(),
            started: Instant::now(),
            after_init: Recording::default(),
        })
    }

    pub fn play(recording: Arc<Recording>) -> Self {
        let mut responses: HashMap<_, VecDeque<usize>> = HashMap::new();
        for (at, exchange) in recording.http.iter().enumerate() {
            responses
                .entry(exchange.request_key())
                .or_default()
                .push_back(at);
        }
        Self::new(Mode::Play(Playback {
            recording,
            started: Instant::now(),
            clock: 0,
            monotonic: 0,
            random: 0,
            responses,
        }))
    }

    fn new(mode: Mode) -> Self {
        Self(Arc::new(Mutex::new(mode)))
    }

    /// Call once `init` has returned.
    pub fn finish_init(&self) {
        if let Mode::Record {
            recording,
            after_init,
            ..
        } = &mut *lock(&self.0)
        {
            after_init.clone_from(recording);
        }
    }

    /// Returns the recording of this batch, and resets it to what `init` saw.
    pub fn take(&self) -> Recording {
        match &mut *lock(&self.0) {
            Mode::Record {
                recording,
                after_init,
                ..
            } => std::mem::replace(recording, after_init.clone()),
            Mode::Play(_) => Recording::default(),
        }
    }

    pub fn is_playing(&self) -> bool {
        matches!(*lock(&self.0), Mode::Play(_))
    }

    pub fn record_exchange(&self, exchange: &Exchange) {
        if let Mode::Record { recording, .. } = &mut *lock(&self.0) {
            recording.http.push(exchange.clone());
        }
    }

    /// Plays back the responses to a request in their recorded order. The last one repeats.
    pub fn next_response(&self, request: &RequestKey) -> Option<Exchange> {
        let Mode::Play(playback) = &mut *lock(&self.0) else {
            return None;
        };
        let indexes = playback.responses.get_mut(request)?;
        let at = match indexes.len() {
            1 => indexes[0],
            _ => indexes.pop_front()?,
        };
        Some(playback.recording.http[at].clone())
    }

    /// Records `bytes`, or overwrites them in playback. Past the end of a recording, playback
    /// continues with a fixed pseudorandom sequence.
    pub fn intercept_random(&self, bytes: &mut [u8]) {
        match &mut *lock(&self.0) {
            Mode::Record { recording, .. } if recording.random.0.len() < MAX_RANDOM_BYTES => {
                recording.random.0.extend(&*bytes);
            }
            Mode::Record { .. } => {}
            Mode::Play(Playback {
                recording, random, ..
            }) => {
                let recorded = recording.random.0.get(*random..).unwrap_or_default();
                let generated = (*random as u64..).flat_map(|at| Sha256::digest(at.to_le_bytes()));
                let played = recorded.iter().copied().chain(generated);
                bytes
                    .iter_mut()
                    .zip(played)
                    .for_each(|(byte, it)| *byte = it);
                *random += bytes.len();
            }
        }
    }
}

fn record_reading<T: Copy>(readings: &mut Vec<T>, reading: T) -> T {
    if readings.len() < MAX_READINGS {
        readings.push(reading);
    }
    reading
}

impl HostWallClock for Recorder {
    fn resolution(&self) -> Duration {
        Duration::from_nanos(1)
    }

    fn now(&self) -> Duration {
        let time = match &mut *lock(&self.0) {
            Mode::Record { recording, .. } => {
                record_reading(&mut recording.clock, Timestamp::now())
            }
            Mode::Play(Playback {
                recording, clock, ..
            }) => {
                *clock += 1;
                *(recording.clock.get(*clock - 1).or(recording.clock.last()))
                    .unwrap_or(&DEFAULT_TIME)
            }
        };
        time.as_duration().try_into().unwrap_or_default()
    }
}

impl HostMonotonicClock for Recorder {
    fn resolution(&self) -> u64 {
        1
    }

    fn now(&self) -> u64 {
        let since = |started: &Instant| started.elapsed().as_nanos() as u64;
        match &mut *lock(&self.0) {
            Mode::Record {
                recording, started, ..
            } => record_reading(&mut recording.monotonic, since(started)),
            Mode::Play(playback) => {
                let readings = &playback.recording.monotonic;
                playback.monotonic += 1;
                // Past the recording the clock keeps running, so that a wait on it ends.
                let extrapolated =
                    || since(&playback.started).saturating_add(*readings.last().unwrap_or(&0));
                readings
                    .get(playback.monotonic - 1)
                    .copied()
                    .unwrap_or_else(extrapolated)
            }
        }
    }
}
