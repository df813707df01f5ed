//! Writes JSON in a stable form, so that test cases can be compared as text.

mod canonical;
mod layout;

pub(crate) use canonical::canonical;
pub(crate) use layout::{Members, block, document, object, object_with_nulls, quoted};
