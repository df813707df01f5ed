//! A tenant's process, which runs that tenant's steps and knows of no other tenant.
//!
//! `main_loop` serves the host's requests. `step_set` has a `step_supervisor` for each manifest,
//! and `rescan` and `deploy` give those their new versions. All of them share a `context`.

mod chain;
mod compare;
mod compiler;
mod confinement;
mod context;
mod deploy;
mod disk;
mod events;
mod log;
mod main_loop;
mod parsed_version;
mod rescan;
mod shadow;
mod state_access;
mod state_requests;
mod step_runs;
mod step_set;
mod step_store;
mod step_supervisor;
mod tap;
mod version;
mod version_error;

pub use compiler::run_compiler;
pub(crate) use confinement::{SYSTEM_VARIABLES, WORKER_NICE, in_system_folders};
pub use main_loop::run_tenant;
