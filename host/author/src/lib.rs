//! The tools for a child's author: create a project, build it, and run it offline in the sandbox.
//!
//! `project` is behind `weir new` and `weir build`, and `case` behind `weir test`. `bench`,
//! `inspect` and `replay` are the commands of those names. All that run a child alone use `runner`,
//! and `step` runs a whole step for a test.

mod bench;
mod case;
mod files;
mod inspect;
mod json;
mod project;
mod replay;
mod runner;
mod step;

pub use bench::Bench;
pub use case::{CaseResult, TestCase};
pub use inspect::inspect;
pub use project::{Language, Package, Template, scaffold};
pub use replay::ReplayRun;
pub use runner::ChildUnderTest;
pub use step::StepUnderTest;
