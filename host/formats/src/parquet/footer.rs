//! Reads a file's footer, within limits.

use bytes::{Buf, Bytes};
use parquet::file::reader::Length;
use weir_manifest::Size;

use super::input::Input;

const MAX_SIZE: Size = Size::mebibytes(256);

/// A list or a map takes two levels, and a struct one.
const MAX_DEPTH: usize = 64;

/// The footer's length, and the magic number.
const TRAILER: usize = 8;

pub(super) fn read(input: &Input) -> Result<Bytes, String> {
    let unreadable = |error| format!("it cannot be read: {error}");
    let trailer = input.tail(TRAILER as u64).map_err(unreadable)?;
    let length = match trailer.split_first_chunk() {
        Some((length, b"PAR1")) => u32::from_le_bytes(*length) as usize,
        Some((_, b"PARE")) => return Err("it is encrypted; write it without encryption".into()),
        _ => return Err("it is not a Parquet file, or its end is missing".into()),
    };
    if (length + TRAILER) as u64 > input.len() {
        return Err("it is damaged: its footer is longer than the file".into());
    }
    if length > MAX_SIZE.0 {
        return Err(format!(
            "its footer is larger than {MAX_SIZE}; write larger row groups, or smaller files"
        ));
    }
    let footer = input.tail((length + TRAILER) as u64).map_err(unreadable)?;
    match Thrift(&footer).schema_depth() {
        Some(0..=MAX_DEPTH) => Ok(footer.slice(..length)),
        Some(_) => Err(format!("its columns are nested more than {MAX_DEPTH} deep")),
        None => Err("it is damaged: its footer is not valid".into()),
    }
}

/// Enough of Thrift's compact protocol to measure a schema. The library would recurse into it without
/// a limit, and a stack overflow ends the process.
struct Thrift<'a>(&'a [u8]);

const I32: u8 = 5;
const LIST: u8 = 9;
const STRUCT: u8 = 12;

impl Thrift<'_> {
    fn schema_depth(&mut self) -> Option<usize> {
        const SCHEMA: u64 = 2;
        let (mut id, mut deepest) = (0, 0);
        while let Some(kind) = self.field(&mut id)? {
            if id != SCHEMA {
                self.skip(kind, 0)?;
                continue;
            }
            let (count, item) = self.list()?;
            ((kind, item) == (LIST, STRUCT)).then_some(())?;
            // The elements are listed depth first. Each open group has a count of its remaining children.
            let mut open: Vec<u64> = Vec::new();
            for _ in 0..count {
                while open.pop_if(|it| *it == 0).is_some() {}
                if let Some(remaining) = open.last_mut() {
                    *remaining -= 1;
                }
                deepest = deepest.max(open.len());
                if deepest > MAX_DEPTH {
                    return Some(deepest);
                }
                open.push(self.children()?);
            }
        }
        Some(deepest)
    }

    /// Reads an element of the schema, and returns its number of children.
    fn children(&mut self) -> Option<u64> {
        const NUM_CHILDREN: u64 = 5;
        let (mut id, mut children) = (0, 0);
        while let Some(kind) = self.field(&mut id)? {
            match (id, kind) {
                (NUM_CHILDREN, I32) => children = self.varint()?.div_ceil(2),
                (NUM_CHILDREN, _) => return None,
                _ => self.skip(kind, 0)?,
            }
        }
        Some(children)
    }

    /// Advances `id` to the next field, and returns its type, or `Some(None)` at the struct's end.
    fn field(&mut self, id: &mut u64) -> Option<Option<u8>> {
        let header = self.0.try_get_u8().ok()?;
        match header >> 4 {
            _ if header & 15 == 0 => return Some(None),
            0 => *id = self.varint()? / 2,
            delta => *id = id.checked_add(delta.into())?,
        }
        Some(Some(header & 15))
    }

    /// The number of items, and their type.
    fn list(&mut self) -> Option<(u64, u8)> {
        let header = self.0.try_get_u8().ok()?;
        let count = match header >> 4 {
            15 => self.varint()?,
            count => count.into(),
        };
        Some((count, header & 15))
    }

    fn skip(&mut self, kind: u8, depth: usize) -> Option<()> {
        let bytes = match kind {
            _ if depth > MAX_DEPTH => return None,
            // A field's header holds its boolean.
            1 | 2 => 0,
            3 => 1,
            4..=6 => return self.varint().map(drop),
            7 => 8,
            8 => self.varint()?,
            LIST => match self.list()? {
                (count, 1 | 2) => count,
                (count, item) => return (0..count).try_for_each(|_| self.skip(item, depth + 1)),
            },
            STRUCT => {
                while let Some(kind) = self.field(&mut 0)? {
                    self.skip(kind, depth + 1)?;
                }
                0
            }
            _ => return None,
        };
        self.0 = self.0.get(usize::try_from(bytes).ok()?..)?;
        Some(())
    }

    fn varint(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.0.try_get_u8().ok()?;
            number |= u64::from(byte & 127) << shift;
            if byte < 128 {
                return Some(number);
            }
        }
        None
    }
}
