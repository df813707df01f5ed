//! Avro's object container files: a header with the schema, and then blocks of records.

use std::{
    borrow::Cow,
    io::{self, Read, Write},
};

use flate2::{Crc, read::DeflateDecoder, write::DeflateEncoder};

use super::binary::{Input, invalid, write_bytes, write_length};
use crate::limits::Limits;

pub(crate) const MAGIC: &[u8] = b"Obj\x01";

/// Ends the header and each block. It is random, so that no record can imitate it.
pub(crate) type SyncMarker = [u8; 16];

/// Limits the memory that a frame may ask for to 128 MiB, as the `zstd` program does.
const ZSTD_WINDOW_LOG: u32 = 27;

/// How the blocks of a container file are compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Null,
    Deflate,
    Snappy,
    Zstandard,
}

impl Codec {
    const NAMES: [(Self, &str); 4] = [
        (Self::Null, "null"),
        (Self::Deflate, "deflate"),
        (Self::Snappy, "snappy"),
        (Self::Zstandard, "zstandard"),
    ];

    fn compress(self, bytes: Vec<u8>) -> io::Result<Vec<u8>> {
        match self {
            Self::Null => Ok(bytes),
            Self::Deflate => {
                let mut encoder = DeflateEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(&bytes)?;
                encoder.finish()
            }
            Self::Snappy => {
                let compressed = snap::raw::Encoder::new().compress_vec(&bytes)?;
                Ok([&compressed[..], &checksum(&bytes)].concat())
            }
            Self::Zstandard => zstd::encode_all(&bytes[..], zstd::DEFAULT_COMPRESSION_LEVEL),
        }
    }

    /// The result counts against `limits`.
    pub(super) fn decompress<'a>(
        self,
        bytes: &'a [u8],
        limits: &mut Limits,
    ) -> Result<Cow<'a, [u8]>, String> {
        let damaged = || invalid("a block is damaged");
        let (mut plain, most) = (Vec::new(), limits.bytes_left() as u64 + 1);
        let read = match self {
            Self::Null => return Ok(bytes.into()),
            Self::Snappy => {
                let (bytes, expected) = bytes.split_last_chunk().ok_or_else(damaged)?;
                limits.spend(snap::raw::decompress_len(bytes).map_err(|_| damaged())?)?;
                let plain = snap::raw::Decoder::new().decompress_vec(bytes).ok();
                let plain = plain.filter(|it| checksum(it) == *expected);
                return plain.map(Cow::Owned).ok_or_else(damaged);
            }
            Self::Deflate => DeflateDecoder::new(bytes)
                .take(most)
                .read_to_end(&mut plain),
            Self::Zstandard => zstd::Decoder::with_buffer(bytes).and_then(|mut decoder| {
                decoder.window_log_max(ZSTD_WINDOW_LOG)?;
                decoder.take(most).read_to_end(&mut plain)
            }),
        };
        limits.spend(read.map_err(|_| damaged())?)?;
        Ok(plain.into())
    }
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    let mut crc = Crc::new();
    crc.update(bytes);
    crc.sum().to_be_bytes()
}

pub(crate) struct Header<'a> {
    pub schema: &'a str,
    pub codec: Codec,
    pub marker: SyncMarker,
}

impl<'a> Header<'a> {
    /// Also returns the bytes after the header.
    pub fn read(bytes: &'a [u8]) -> Result<(Self, &'a [u8]), String> {
        let rest = bytes.strip_prefix(MAGIC);
        let mut input = Input(rest.ok_or("is not an Avro container file")?);
        let (mut schema, mut codec) = (None, &b"null"[..]);
        while let count @ 1.. = input.block_count()? {
            for _ in 0..count {
                match (input.bytes()?, input.bytes()?) {
                    (b"avro.schema", text) => schema = str::from_utf8(text).ok(),
                    (b"avro.codec", name) => codec = name,
                    _ => {}
                }
            }
        }
        let codec = Codec::NAMES.iter().find(|it| it.1.as_bytes() == codec);
        let unknown =
            "has a codec other than deflate, snappy and zstandard; write it with one of those";
        let header = Self {
            schema: schema.ok_or_else(|| invalid("its header has no schema"))?,
            codec: codec.ok_or(unknown)?.0,
            marker: input.array()?,
        };
        Ok((header, input.0))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let codec = Codec::NAMES.iter().find(|it| it.0 == self.codec);
        let codec = codec.expect("every codec has a name").1;
        let mut out = MAGIC.to_vec();
        write_length(2, &mut out);
        for text in ["avro.schema", self.schema, "avro.codec", codec] {
            write_bytes(text.as_bytes(), &mut out);
        }
        out.push(0);
        out.extend(self.marker);
        out
    }

    /// Reads the next block. Returns the number of its records, and its compressed bytes.
    pub(super) fn read_block<'b>(
        &self,
        input: &mut Input<'b>,
    ) -> Result<(usize, &'b [u8]), String> {
        let block = (input.length()?, input.bytes()?);
        match input.array()? == self.marker {
            true => Ok(block),
            false => Err(invalid("a block does not end with the file's sync marker")),
        }
    }

    pub fn write_block(&self, count: usize, records: Vec<u8>, out: &mut Vec<u8>) -> io::Result<()> {
        write_length(count, out);
        write_bytes(&self.codec.compress(records)?, out);
        out.extend(self.marker);
        Ok(())
    }
}
