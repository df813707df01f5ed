//! The SQL expressions of `where` and `select`, with PostgreSQL's meaning unless the guide differs.
//!
//! `parse` reads the text, and `compile` makes a typed `tree` of it. Its inner nodes are kernels
//! from `arithmetic`, `compare`, `cast` and `functions`, which `evaluate` runs a column at a time.
//! A [`Projection`] holds the expressions of one `[[downstream]]`.
//!
//! Arrow's own kernels fail a whole array for one bad value, and here only that row may fail.
//! DataFusion's expression crates would add more than a fifth to a release build.

mod arithmetic;
mod cast;
mod compare;
mod compile;
mod decimal;
mod error;
mod evaluate;
mod functions;
mod kernel;
mod literal;
mod parse;
mod projection;
#[cfg(test)]
mod tests;
mod tree;
mod types;

pub use compile::{Input, Scope};
pub use projection::{Projected, Projection};
