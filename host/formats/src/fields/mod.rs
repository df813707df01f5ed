//! `[fields]` and `[decode]`: converts a source's columns to the child's.
//!
//! [`FieldDecoder`] plans and runs the conversion. Without `[fields]`, `declared` derives the rules
//! from what the child reads. `locate` finds each field's source column, and `documents` decodes
//! the bodies. `headers`, `charset` and `parts` extract a value, and a `rule` gives it its type,
//! through `convert`, `number` and `time`.

mod charset;
mod convert;
mod declared;
mod decoder;
mod documents;
mod headers;
mod locate;
pub(crate) mod number;
mod parts;
mod rule;
mod time;

pub use decoder::{Decoded, FieldDecoder, input_fields};
pub use rule::convert_column;
