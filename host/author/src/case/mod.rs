//! Test cases: JSON files with one input batch and the result that is expected for it.

mod entries;
pub(crate) mod expected;
mod keyed;
pub(crate) mod rows;
mod test_case;

pub(crate) use test_case::CaseInput;
pub use test_case::{CaseResult, TestCase};
