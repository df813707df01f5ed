//! Splits a stream of bytes into messages, and joins records into a stream.
//!
//! A [`ByteSource`] supplies bytes, [`Input`] buffers them as UTF-8, and a [`MessageReader`] splits
//! them: [`LineReader`], [`MultilineReader`], [`WholeReader`] or [`crate::csv::CsvReader`].
//!
//! For a socket, whose caller does the reading, [`FrameSplitter`] splits bytes by a [`Framing`].

mod builder;
mod delimited;
mod input;
mod line_encoder;
mod line_reader;
mod multiline;
pub(crate) mod reader;
mod whole;

pub use builder::defect_fields;
pub use delimited::{Frame, FrameBoundary, FrameSplitter, Framing};
pub use input::{ByteSource, CHUNK_BYTES, Chunk, Input, InputEnd, unreadable};
pub use line_encoder::LineEncoder;
pub use line_reader::LineReader;
pub use multiline::{MultilineReader, RecordStart};
pub use reader::{LINE_NUMBER, MESSAGE, MessageReader, not_text};
pub use whole::WholeReader;
