//! `[[lookup]]`: holds tables in memory, and adds their values to each decoded batch.
//!
//! `plan` makes a `Join` and a `Follower` for each lookup, which share a `Table`. The follower
//! reads the table's source, and has a `loader` turn its messages into rows. The join runs on the
//! worker threads, and only reads. `codec` gives keys and rows their bytes.

mod budget;
mod codec;
mod displaced;
mod follower;
mod join;
mod loader;
mod plan;
mod set;
mod table;

pub use budget::LookupBudget;
pub(crate) use join::Join;
pub(crate) use plan::PlannedTables;
pub(crate) use set::Following;
pub use set::{LookupInfo, Lookups};
