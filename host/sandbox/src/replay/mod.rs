//! Makes a batch repeatable: records what a child sees, plays it back, and saves failing batches.

mod describe;
mod exchange;
mod file;
mod offline_run;
mod recorder;
mod recording;
mod saved_call;
mod saved_rows;
mod state_mapping;
mod store;

pub use describe::{event_json, row_json};
pub(crate) use exchange::{Exchange, HttpFailure, RequestKey};
pub use file::{ReplayFile, component_path, failure_text, sorted_refusals};
pub use offline_run::OfflineRun;
pub(crate) use recorder::Recorder;
pub use recording::Recording;
pub use saved_call::SavedCall;
pub use state_mapping::StateMapping;
pub use store::ReplayStore;
pub(crate) use store::{ComponentSource, ReplayWriter};
