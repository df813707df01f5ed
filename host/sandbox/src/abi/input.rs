//! Converts the host's records into the batch or the keyed call that a child receives.

use arrow_array::{
    Array, GenericByteArray,
    cast::AsArray,
    types::{ByteArrayType, Float64Type, Int64Type},
};
use arrow_buffer::BooleanBuffer;
use weir_core::{
    KeyedCall, States,
    records::{Column, FieldType, Records},
};

use super::bindings::{keyed, records as wit};

/// The caller has checked that the records are smaller than a child's 32-bit memory.
pub(super) fn batch(records: &Records) -> wit::Batch {
    wit::Batch {
        rows: records.rows() as u32,
        columns: records.columns().iter().map(column).collect(),
    }
}

pub(super) fn call(call: &KeyedCall, has_windows: bool) -> keyed::Call {
    let events = &call.events[..];
    let with_bounds = if has_windows { events } else { &[] };
    keyed::Call {
        rows: batch(&call.rows),
        keys: batch(&call.keys),
        states: states(&call.states),
        events: keyed::Events {
            kinds: events.iter().map(|it| it.kind as u8).collect(),
            slots: events.iter().map(|it| it.slot).collect(),
            operands: events.iter().map(|it| it.operand).collect(),
            times: events.iter().map(|it| it.time).collect(),
            starts: with_bounds.iter().map(|it| it.start).collect(),
            ends: with_bounds.iter().map(|it| it.end).collect(),
        },
    }
}

fn states(states: &States) -> keyed::States {
    let timers = &states.timers;
    let is_set = || BooleanBuffer::collect_bool(timers.len(), |at| timers[at].is_some());
    keyed::States {
        slots: states.slots.clone(),
        values: batch(&states.values),
        timers: wit::Column {
            values: wit::Values::Integers(timers.iter().map(|it| it.unwrap_or(0)).collect()),
            present: timers.contains(&None).then(|| bits(&is_set())),
        },
    }
}

fn column(column: &Column) -> wit::Column {
    let array = column.array();
    let values = match column.kind() {
        FieldType::Boolean => wit::Values::Bits(bits(array.as_boolean().values())),
        FieldType::Integer | FieldType::Timestamp => {
            wit::Values::Integers(array.as_primitive::<Int64Type>().values().to_vec())
        }
        FieldType::Number => {
            wit::Values::Numbers(array.as_primitive::<Float64Type>().values().to_vec())
        }
        FieldType::Decimal | FieldType::String | FieldType::Json => {
            wit::Values::Packed(packed(array.as_string::<i64>()))
        }
        FieldType::Binary => wit::Values::Packed(packed(array.as_binary::<i64>())),
        FieldType::Pairs => {
            let (offsets, names, values) = column.entries();
            let (start, count) = extent(offsets);
            let values = values.slice(start, count);
            wit::Values::Pairs(wit::Pairs {
                offsets: rebased(offsets),
                names: packed(&names.slice(start, count)),
                values: packed(&values),
                present: present(&values),
            })
        }
    };
    wit::Column {
        values,
        present: present(array),
    }
}

/// Copies only this slice's bytes: the rest of the buffer belongs to other batches.
fn packed<T: ByteArrayType<Offset = i64>>(array: &GenericByteArray<T>) -> wit::Packed {
    let (start, length) = extent(array.value_offsets());
    wit::Packed {
        offsets: rebased(array.value_offsets()),
        data: array.value_data()[start..start + length].to_vec(),
    }
}

/// The start and the length of the range that `offsets` spans.
fn extent(offsets: &[i64]) -> (usize, usize) {
    let (first, last) = (offsets[0], offsets[offsets.len() - 1]);
    (first as usize, (last - first) as usize)
}

fn rebased(offsets: &[i64]) -> Vec<u32> {
    let first = offsets[0];
    offsets.iter().map(|at| (at - first) as u32).collect()
}

/// The validity bitmap, or `None` if the array has no nulls.
fn present(array: &dyn Array) -> Option<Vec<u8>> {
    let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0)?;
    Some(bits(nulls.inner()))
}

fn bits(flags: &BooleanBuffer) -> Vec<u8> {
    let words = flags.bit_chunks();
    let bytes = words.iter_padded().flat_map(u64::to_le_bytes);
    bytes.take(flags.len().div_ceil(8)).collect()
}
