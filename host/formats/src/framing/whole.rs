//! Reads a whole stream as one message.

use weir_core::{Messages, records::Field};
use weir_manifest::Size;

use super::{
    builder::{Defect, MessageBuilder},
    input::{ByteSource, CHUNK_BYTES, Chunk, InputEnd, unreadable},
    reader::MessageReader,
};
use crate::charset::Charset;

pub struct WholeReader {
    /// `None` once it has been read.
    source: Option<Box<dyn ByteSource>>,
    charset: Option<Charset>,
    max_size: Size,
}

impl WholeReader {
    /// With a `charset`, the message is converted to UTF-8. Without one, its bytes are unchanged.
    pub fn new(source: Box<dyn ByteSource>, charset: Option<Charset>, max_size: Size) -> Self {
        Self {
            source: Some(source),
            charset,
            max_size,
        }
    }
}

impl MessageReader for WholeReader {
    fn next(&mut self, fields: &[Field]) -> Result<Option<Messages>, String> {
        let Some(mut source) = self.source.take() else {
            return Ok(None);
        };
        let (mut bytes, mut chunk, max_size) = (Vec::new(), vec![0; CHUNK_BYTES], self.max_size);
        let end = loop {
            match (source.read(&mut chunk, !bytes.is_empty())).map_err(unreadable)? {
                Chunk::Bytes(count) => bytes.extend_from_slice(&chunk[..count]),
                Chunk::End(end) => break end,
            }
            if bytes.len() > max_size.0 {
                return Err(format!(
                    "it is larger than `max_message_size` ({max_size}); raise that, or split it"
                ));
            }
        };
        let text = self.charset.map(|charset| charset.text(&bytes));
        let (body, defect) = match (end, &text) {
            (InputEnd::Unfinished | InputEnd::Idle, _) => return Ok(None),
            (InputEnd::Truncated, _) if bytes.is_empty() => return Ok(None),
            (InputEnd::Truncated, _) => (&bytes[..], Some(Defect::Truncated)),
            (_, Some(Ok(text))) => (text.as_bytes(), None),
            // Invalid UTF-8 is no defect here. It fails later, if a field reads it as text.
            (_, Some(Err(name))) if *name != Charset::UTF_8.name() => {
                (&bytes[..], Some(Defect::Undecoded(name)))
            }
            _ => (&bytes[..], None),
        };
        Ok(Some(MessageBuilder::one(body, 1, defect, fields)))
    }
}
