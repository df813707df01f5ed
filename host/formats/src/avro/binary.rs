//! The integers and byte strings of Avro's binary encoding.

pub(super) fn invalid(why: &str) -> String {
    format!("is not valid Avro ({why})")
}

/// The bytes that are not read yet.
pub(super) struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn take(&mut self, count: usize) -> Result<&'a [u8], String> {
        (self.0.split_off(..count)).ok_or_else(|| invalid("it ends too soon"))
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], String> {
        Ok(self.take(N)?.try_into().expect("it has N bytes"))
    }

    pub fn long(&mut self) -> Result<i64, String> {
        let mut bits = 0_u64;
        for shift in (0..64).step_by(7) {
            let [byte] = self.array()?;
            if shift == 63 && byte > 1 {
                break;
            }
            bits |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((bits >> 1).cast_signed() ^ -(bits & 1).cast_signed());
            }
        }
        Err(invalid("a number has more than 64 bits"))
    }

    pub fn int(&mut self) -> Result<i32, String> {
        (self.long()?.try_into()).map_err(|_| invalid("an `int` has more than 32 bits"))
    }

    pub fn length(&mut self) -> Result<usize, String> {
        (self.long()?.try_into()).map_err(|_| invalid("a length or an index is negative"))
    }

    pub fn bytes(&mut self) -> Result<&'a [u8], String> {
        let length = self.length()?;
        self.take(length)
    }

    /// The items in the next block of an array or a map, where 0 ends it.
    pub fn block_count(&mut self) -> Result<u64, String> {
        let count = self.long()?;
        if count < 0 {
            // The block's size in bytes follows.
            self.length()?;
        }
        Ok(count.unsigned_abs())
    }
}

pub(super) fn write_long(number: i64, out: &mut Vec<u8>) {
    let mut bits = ((number << 1) ^ (number >> 63)).cast_unsigned();
    while bits >= 0x80 {
        out.push(bits as u8 | 0x80);
        bits >>= 7;
    }
    out.push(bits as u8);
}

pub(super) fn write_length(length: usize, out: &mut Vec<u8>) {
    write_long(length as i64, out);
}

pub(super) fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_length(bytes.len(), out);
    out.extend_from_slice(bytes);
}

/// Writes the items of an array or a map as one block.
pub(super) fn write_items<T, E>(
    items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
    out: &mut Vec<u8>,
    mut write: impl FnMut(T, &mut Vec<u8>) -> Result<(), E>,
) -> Result<(), E> {
    let mut items = items.into_iter();
    if items.len() > 0 {
        write_length(items.len(), out);
    }
    items.try_for_each(|item| write(item, out))?;
    out.push(0);
    Ok(())
}
