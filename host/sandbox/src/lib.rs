//! Runs children as WebAssembly components, and keeps them within their limits.
//!
//! A [`Sandbox`] compiles a component, and [`WasmChild::start`] turns the result into a
//! [`weir_core::Child`], plain or keyed. Each module imports only those below it in this list:
//!
//! - `child`: runs each batch in an instance.
//! - `declaration`: asks a component which fields it reads.
//! - `call`: applies the time limit to a call, and explains its failure.
//! - `engine`: the Wasmtime engine, and compiling and linking.
//! - `instance`: one running instance, its memory limit and its WASI imports.
//! - `grants`: the folders and HTTP origins that a child may use.
//! - `log`: a child's printed output, and the host's notes about it.
//! - `replay`: recording what a child sees, playing it back, and replay files.
//! - `abi`: converting records to and from the types of the contracts in `wit`.
//! - `call_data`: the input and the result of a call, plain or keyed.

mod abi;
mod call;
mod call_data;
mod child;
mod declaration;
mod engine;
mod grants;
mod instance;
mod log;
mod replay;

pub use call_data::{CallInput, CallOutcome, CallResult};
pub use child::{ChildEnvironment, RecordedBatch, StartError, StartOptions, WasmChild};
pub use engine::{CompiledComponent, ComponentFile, Import, Sandbox, precompile};
pub use replay::{
    OfflineRun, Recording, ReplayFile, ReplayStore, SavedCall, StateMapping, component_path,
    event_json, failure_text, row_json, sorted_refusals,
};
