//! What `weir run` and `weir serve` share.
//!
//! `loading` finds and parses manifests, and `wiring` plans a step with real connectors and
//! children. `swapping` replaces the children of a running step. `logging` collects the log.
//! `state` reaches a step's keyed state from outside the step.

mod loading;
mod logging;
mod registries;
mod state;
mod swapping;
mod wiring;

pub use loading::{find_manifests, is_manifest, load_manifests, unreadable_report};
pub use logging::{LogFields, install_logger};
pub use state::StateFinder;
pub use swapping::{ChildSet, StartedChild};
pub use wiring::{Components, PlannedStep, Wiring};
