//! Avro.
//!
//! `schema` parses a schema, and `defaults` encodes its fields' defaults. To read, `resolver` plans
//! how a writer's schema becomes a reader's, and `reader` follows that plan from bytes straight to
//! JSON. `writer` goes the other way. Both use `binary` and `logical`, and `container` is the file
//! format around them.
//!
//! The `apache-avro` crate is not used, because it decodes to a tree, and its limits are those of the
//! whole process, whereas each step has its own.

mod binary;
pub(crate) mod container;
mod decoder;
mod defaults;
mod derive;
mod logical;
mod reader;
mod resolver;
mod schema;
mod shape;
#[cfg(test)]
mod tests;
mod writer;

pub(crate) use decoder::AvroDecoder;
pub(crate) use derive::derive_schema;
pub(crate) use writer::AvroEncoder;
