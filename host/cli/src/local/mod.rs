//! Steps and children that run in this process, and not under `weir serve`.

mod metrics;
mod offline;
mod plan;
mod runner;
mod signals;

pub use metrics::MetricsRegistry;
pub use offline::{ChildArgs, find_one_manifest, step_fields};
pub use plan::{PlanFor, StepHandle, load_and_report, plan_all};
pub use runner::run_all;
pub use signals::with_shutdown_signals;
