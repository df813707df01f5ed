//! A step's life, from its first connection to its outcome.

mod machine;
mod shared;
mod stop_timer;

pub(crate) use machine::{Event, Phase};
pub use machine::{SOURCE_ENDED, StepOutcome};
pub(crate) use shared::Lifecycle;
pub(crate) use stop_timer::StopTimer;
