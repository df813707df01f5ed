//! Compresses and decompresses files and objects with gzip or zstd.

use std::io::{self, Cursor, Read, Write};

use flate2::{read::MultiGzDecoder, write::GzEncoder};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

/// Limits the memory that a frame may ask for to 128 MiB, as the `zstd` program does.
const ZSTD_WINDOW_LOG: u32 = 27;

/// How a stream with these first four bytes is compressed, unless `configured` says so.
pub(crate) fn detect(start: &[u8], configured: Option<Compression>) -> Compression {
    match (configured, start) {
        (_, []) => Compression::None,
        (Some(compression), _) => compression,
        (None, [0x1f, 0x8b, 8, ..]) => Compression::Gzip,
        // The second is a skippable frame, which starts the files of `pzstd`.
        (None, [0x28, 0xb5, 0x2f, 0xfd] | [0x50, 0x2a, 0x4d, 0x18]) => Compression::Zstd,
        (None, _) => Compression::None,
    }
}

/// Without `compression`, it is detected from the first bytes.
pub(crate) fn decompress(
    mut input: impl Read + Send + 'static,
    compression: Option<Compression>,
) -> io::Result<Box<dyn Read + Send>> {
    let mut start = Vec::new();
    input.by_ref().take(4).read_to_end(&mut start)?;
    let compression = detect(&start, compression);
    let input = Cursor::new(start).chain(input);
    Ok(match compression {
        Compression::None => Box::new(input),
        Compression::Gzip => Box::new(MultiGzDecoder::new(input)),
        Compression::Zstd => {
            let mut decoder = zstd::Decoder::new(input)?;
            decoder.window_log_max(ZSTD_WINDOW_LOG)?;
            Box::new(decoder)
        }
    })
}

pub(crate) fn compress(bytes: Vec<u8>, compression: Compression) -> io::Result<Vec<u8>> {
    match compression {
        Compression::None => Ok(bytes),
        Compression::Gzip => {
            let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
            encoder.write_all(&bytes)?;
            encoder.finish()
        }
        Compression::Zstd => zstd::encode_all(&bytes[..], zstd::DEFAULT_COMPRESSION_LEVEL),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decompressed(bytes: &[u8]) -> io::Result<String> {
        io::read_to_string(decompress(Cursor::new(bytes.to_vec()), None)?)
    }

    #[test]
    fn concatenated_streams_are_all_read_and_a_truncated_one_is_an_error() {
        for compression in [Compression::Gzip, Compression::Zstd] {
            let part = compress(b"some text\n".into(), compression).unwrap();
            assert_eq!(
                decompressed(&part.repeat(2)).unwrap(),
                "some text\n".repeat(2)
            );
            for length in 4..part.len() {
                assert!(
                    decompressed(&part[..length]).is_err(),
                    "{compression:?} {length}"
                );
            }
        }
    }
}
