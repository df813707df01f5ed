//! Runs children as WebAssembly components, and keeps them within their limits.
//!
//! A [`Sandbox`] compiles a component, and [`WasmChild::start`] turns the result into a
//! [`weir_core::Child`]. Each module imports only those below it in this list:
//!
//! - `child`: runs each batch in an instance.
//! - `declaration`: asks a component which fields it reads.
//! - `call`: applies the time limit to a call, and explains its failure.
//! - `engine`: the Wasmtime engine, and compiling and linking.
//! - `instance`: one running instance, its memory limit and its WASI imports.
//! - `grants`: the folders and HTTP origins that a child may use.
//! - `log`: a child's printed output, and the host's notes about it.
//! - `replay`: recording what a child sees, playing it back, and replay files.
//! - `abi`: converting records to and from the types of `wit/child.wit`.

mod abi;
mod call;
mod child;
mod declaration;
mod engine;
mod grants;
mod instance;
mod log;
mod replay;

pub use child::{ChildEnvironment, RecordedBatch, StartError, StartOptions, WasmChild};
pub use engine::{CompiledComponent, ComponentFile, Import, Sandbox, precompile};
pub use replay::{
    OfflineRun, Recording, ReplayFile, ReplayStore, component_path, failure_text, sorted_refusals,
};
