//! How Weir reads and writes data: charsets, framing, formats and fields.
//!
//! To read, [`framing`] splits a stream of bytes into messages, in any [`Charset`]. A
//! [`FieldDecoder`] then converts messages to the child's fields. If the manifest has `[decode]`,
//! it first has the format's `Decoder` turn each body into JSON.
//!
//! To write, a [`body::Body`] gives the bytes of one record, and an [`Encoder`] those of a batch.
//! For a binary format or a schema, both use [`encoding`]. [`schemas`] connects either way to a
//! schema registry.

mod avro;
pub mod body;
mod charset;
pub mod csv;
pub mod dead_letter;
mod decoder;
mod encoder;
pub mod encoding;
mod fields;
pub mod framing;
mod json;
mod json_schema;
mod limits;
mod msgpack;
#[cfg(feature = "parquet")]
pub mod parquet;
mod protobuf;
pub mod schemas;
mod text;
mod xml;
mod yaml;

#[cfg(feature = "parquet")]
pub use self::parquet::{ParquetEncoder, ParquetOptions};
pub use self::{
    charset::Charset,
    csv::CsvEncoder,
    encoder::Encoder,
    fields::{Decoded, FieldDecoder, convert_column, input_fields},
    framing::LineEncoder,
    json::each_member,
    text::{TextEncoder, TextFormat, TextOptions},
    xml::parse_xml,
};
