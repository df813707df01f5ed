//! Support for the end-to-end tests and the benchmark. Everything here panics when it fails.
//!
//! - `harness`, re-exported here, runs `weir` and other processes, and waits for them.
//! - [`servers`] starts real servers on loopback, and has clients for them.
//! - [`mocks`] imitates the servers that cannot be installed, or cannot be made to fail.
//! - [`systems`] puts both behind one trait, for the conformance tests and for [`chaos`].
//! - [`counting`] checks a step with state on Kafka.
//! - [`debezium`] runs the peer of `postgres-cdc`.
//! - [`exactly_once`] is the chaos run of a step that must not repeat anything.
//! - [`mod@reference`] generates the manifest reference.

pub mod chaos;
pub mod counting;
pub mod debezium;
pub mod exactly_once;
mod harness;
pub mod mocks;
pub mod reference;
pub mod servers;
pub mod systems;

pub use harness::*;
