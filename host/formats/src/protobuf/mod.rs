//! Protobuf.
//!
//! `descriptors` loads a descriptor set, and `source` a schema's text. `shape` checks the manifest's
//! paths against either, and `decoder` converts each body to JSON through `formatter`. `encoder`
//! writes records. Both use the `indices` of a registry's wire format.

mod decoder;
mod descriptors;
mod encoder;
mod formatter;
mod indices;
mod shape;
mod source;

pub(crate) use decoder::ProtobufDecoder;
pub(crate) use encoder::ProtobufEncoder;
pub(crate) use source::schema_of_set;
