//! The boundary with a child: the types of the contracts in `wit`, and conversions to and from them.

pub(crate) mod bindings;
pub(crate) mod declared;
pub(crate) mod exports;
pub(crate) mod field;
mod input;
mod keyed_outcome;
pub(crate) mod outcome;
pub(crate) mod text;
