//! What every reader of a stream implements, and the errors that they share.

use weir_core::{Messages, records::Field};
use weir_manifest::Size;

/// The field that holds a whole line, row or file.
pub const MESSAGE: &str = "message";
/// The field that holds the line on which a message begins.
pub const LINE_NUMBER: &str = "line_number";

/// The most messages that one call returns. A short row takes many times its size as a message.
pub(crate) const CHUNK_ROWS: usize = 4096;

/// Splits a stream into messages, whose positions are their line numbers.
pub trait MessageReader: Send {
    /// Blocks for the next messages, of which there may be zero. `None` is the end of the stream.
    /// Every call must pass the same `fields`, and an error ends the stream.
    fn next(&mut self, fields: &[Field]) -> Result<Option<Messages>, String>;

    /// How many lines of the stream it has finished, if another reader could start after those and
    /// return exactly the remaining messages.
    fn lines_done(&self) -> Option<u64> {
        None
    }
}

pub(crate) const TRUNCATED_REASON: &str =
    "it was cut short, because the step ended before its rest came";

/// Why a message with bytes that are invalid in `charset` fails.
pub fn not_text(charset: &str) -> String {
    format!("it is not valid {charset} text; set the source's `charset` to the file's encoding")
}

pub(crate) fn too_long(line: u64, max_size: Size) -> String {
    format!("line {line} is longer than `max_message_size` ({max_size}); raise that, or split it")
}
