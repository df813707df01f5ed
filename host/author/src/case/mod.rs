//! Test cases: JSON files with one input batch, or the messages of a whole step, and
//! the result that is expected for it.

mod entries;
pub(crate) mod expected;
mod keyed;
mod messages;
pub(crate) mod rows;
mod test_case;

pub(crate) use test_case::CaseInput;
pub use test_case::{CaseResult, TestCase};
