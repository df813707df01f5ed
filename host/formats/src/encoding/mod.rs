//! Writes records as Avro, Protobuf, MessagePack, or JSON that follows a JSON Schema.
//!
//! `input` says which columns are written, and `datum` converts their values. Each format has a
//! `RowEncoder`. `body` gives that its schema, from a file or a registry, and `stream` joins its
//! values into a file.

mod body;
mod datum;
mod input;
mod stream;

pub use body::{EncodedBody, Encoding};
pub(crate) use datum::{Datum, Misfit, check_depth};
pub use input::Input;
pub(crate) use input::RowEncoder;
pub use stream::StreamEncoder;

pub use crate::avro::container::Codec;
