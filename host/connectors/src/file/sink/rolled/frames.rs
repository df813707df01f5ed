//! The stored format of a spool, version 1.
//!
//! A spool is a series of frames. The first has no name, and holds the [`Header`] as JSON. Each other one
//! is a chunk, named by its partition. A frame has these parts, with numbers in little-endian order:
//!
//! | Bytes | Content |
//! |---|---|
//! | 4 | The length of the name |
//! | 8 | The length of the body |
//! | 4 | The low half of the XXH3 of those twelve bytes |
//! | 8 | The XXH3 of the name and the body |
//! | any | The name, and then the body |

use std::{
    fs::File,
    io::{self, BufReader, ErrorKind, Read, Seek},
    ops::Range,
};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::common::rolling::{Container, Partitions};

pub(super) const VERSION: u32 = 1;

const HEAD_BYTES: u64 = 24;

#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    pub version: u32,
    pub extension: String,
    pub file_size: usize,
    pub container: Container,
}

pub(super) fn put(name: &str, body: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.extend((name.len() as u32).to_le_bytes());
    out.extend((body.len() as u64).to_le_bytes());
    out.extend((xxh3_64(&out[start..]) as u32).to_le_bytes());
    let mut digest = Xxh3::new();
    digest.update(name.as_bytes());
    digest.update(body);
    out.extend(digest.digest().to_le_bytes());
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(body);
}

/// The whole frames at the start of a spool.
pub(super) struct Contents {
    /// The header, and where each chunk is. `None` if not even the header is whole.
    pub chunks: Option<(Header, Partitions<Range<u64>>)>,
    pub length: u64,
    /// What follows them is not just a write that was cut short.
    pub is_damaged: bool,
}

/// Fails with [`ErrorKind::Unsupported`] for another version.
pub(super) fn scan(mut file: &File) -> io::Result<Contents> {
    file.rewind()?;
    let (mut input, size) = (BufReader::new(file), file.metadata()?.len());
    let mut contents = Contents {
        chunks: None,
        length: 0,
        is_damaged: false,
    };
    let mut bytes = Vec::new();
    loop {
        let name = match read_frame(&mut input, size - contents.length, &mut bytes) {
            Ok(name) => name,
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::UnexpectedEof | ErrorKind::InvalidData
                ) =>
            {
                contents.is_damaged = error.kind() == ErrorKind::InvalidData;
                return Ok(contents);
            }
            Err(error) => return Err(error),
        };
        let body = &bytes[name.len()..];
        contents.length += HEAD_BYTES + bytes.len() as u64;
        if let Some((_, partitions)) = &mut contents.chunks {
            partitions.push(
                name,
                body.len(),
                contents.length - body.len() as u64..contents.length,
            );
        } else {
            let header = serde_json::from_slice::<Header>(body)
                .ok()
                .filter(|it| it.version == VERSION);
            let newer = || {
                io::Error::new(
                    ErrorKind::Unsupported,
                    "it was written by a newer Weir; run that",
                )
            };
            let header = header.ok_or_else(newer)?;
            let partitions = Partitions::new(header.file_size, usize::MAX);
            contents.chunks = Some((header, partitions));
        }
    }
}

/// Returns the name, and leaves the name and the body in `bytes`. The file has `left` more bytes.
fn read_frame(input: &mut impl Read, left: u64, bytes: &mut Vec<u8>) -> io::Result<String> {
    let (name, body): ([u8; 4], [u8; 8]) = (read_array(input)?, read_array(input)?);
    let (check, digest) = (
        u32::from_le_bytes(read_array(input)?),
        u64::from_le_bytes(read_array(input)?),
    );
    if xxh3_64(&[&name[..], &body].concat()) as u32 != check {
        return Err(ErrorKind::InvalidData.into());
    }
    let name = u32::from_le_bytes(name);
    let length = u64::from_le_bytes(body).saturating_add(name.into());
    if length.saturating_add(HEAD_BYTES) > left {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    bytes.resize(length as usize, 0);
    input.read_exact(bytes)?;
    match str::from_utf8(&bytes[..name as usize]) {
        Ok(name) if xxh3_64(bytes) == digest => Ok(name.to_owned()),
        _ => Err(ErrorKind::InvalidData.into()),
    }
}

fn read_array<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}
