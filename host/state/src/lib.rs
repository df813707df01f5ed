//! Keyed state.

mod store;

pub use store::{Entry, MemoryStore, Store};
