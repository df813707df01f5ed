//! JSON that follows a JSON Schema.
//!
//! `validator` checks a document, and `shape` gives the types of fields. `decoder` and `encoder` use
//! both.

mod decoder;
mod encoder;
mod shape;
mod validator;

pub(crate) use decoder::JsonSchemaDecoder;
pub(crate) use encoder::{JsonEncoder, derive_schema};
