//! Turns the Arrow arrays that the library reads into Weir's columns.

use std::{fmt::Write, ops::Range};

use arrow_array::{Array, cast::AsArray, types::*};
use arrow_schema::{DataType, TimeUnit};
use weir_core::records::{
    Column, ColumnBuilder, FieldType, Value, lossless::is_json, timestamp::Rfc3339,
};

use super::shape::Shape;

const DAY_MICROS: i64 = 86_400_000_000;

/// The value does not fit its field's type. It is invalid JSON, or a time out of range.
struct Unfit;

/// A value that does not fit is null, and its row is added to `unfit`.
pub(super) fn column(array: &dyn Array, shape: &Shape, unfit: &mut Vec<usize>) -> Column {
    match array.data_type() {
        DataType::Boolean => return Column::booleans(array.as_boolean().clone()),
        DataType::Int64 => return Column::integers(array.as_primitive().clone()),
        DataType::Float64 => return Column::numbers(array.as_primitive().clone()),
        _ => {}
    }
    let kind = shape.field_type().unwrap_or(FieldType::Json);
    let mut column = ColumnBuilder::new(kind, array.len());
    let (mut text, mut json) = (String::new(), Vec::new());
    for row in 0..array.len() {
        let value = match shape {
            Shape::Scalar(_) | Shape::Uuid => scalar(array, shape, row, &mut text),
            _ if array.is_null(row) => Ok(Value::Null),
            _ => {
                json.clear();
                let written = write_json(array, shape, row, &mut text, &mut json);
                written.and_then(|()| str::from_utf8(&json).map(Value::Json).or(Err(Unfit)))
            }
        };
        column.push(value.unwrap_or_else(|Unfit| {
            unfit.push(row);
            Value::Null
        }));
    }
    column.finish()
}

/// About how many bytes these rows take as a column.
pub(super) fn size(array: &dyn Array, rows: Range<usize>) -> usize {
    let items = |offsets: &[i32]| offsets[rows.start] as usize..offsets[rows.end] as usize;
    // A view begins with its value's length.
    let lengths = |views: &[u128]| (views[rows.clone()].iter().map(|it| *it as u32 as usize)).sum();
    let variable = match array.data_type() {
        DataType::Utf8View => lengths(array.as_string_view().views()),
        DataType::BinaryView => lengths(array.as_binary_view().views()),
        DataType::FixedSizeBinary(width) => *width as usize * rows.len(),
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            size(list.values(), items(list.value_offsets()))
        }
        DataType::Map(..) => size(
            array.as_map().entries(),
            items(array.as_map().value_offsets()),
        ),
        DataType::Struct(members) => (members.iter().zip(array.as_struct().columns()))
            .map(|(member, it)| member.name().len() * rows.len() + size(it, rows.clone()))
            .sum(),
        _ => 0,
    };
    variable + 8 * rows.len()
}

/// `text` is room for a value that the array does not hold as text.
fn scalar<'a>(
    array: &'a dyn Array,
    shape: &Shape,
    row: usize,
    text: &'a mut String,
) -> Result<Value<'a>, Unfit> {
    fn get<T: ArrowPrimitiveType>(array: &dyn Array, row: usize) -> T::Native {
        array.as_primitive::<T>().value(row)
    }
    if array.is_null(row) {
        return Ok(Value::Null);
    }
    Ok(match array.data_type() {
        DataType::Utf8View => match (array.as_string_view().value(row), shape) {
            (json, Shape::Scalar(FieldType::Json)) if is_json(json) => Value::Json(json),
            (_, Shape::Scalar(FieldType::Json)) => return Err(Unfit),
            (text, _) => Value::String(text),
        },
        DataType::BinaryView => Value::Binary(array.as_binary_view().value(row)),
        DataType::FixedSizeBinary(_) => match (array.as_fixed_size_binary().value(row), shape) {
            (bytes, Shape::Uuid) => Value::String(uuid(bytes, text)),
            (bytes, _) => Value::Binary(bytes),
        },
        DataType::Boolean => Value::Boolean(array.as_boolean().value(row)),
        DataType::Int8 => Value::Integer(get::<Int8Type>(array, row).into()),
        DataType::Int16 => Value::Integer(get::<Int16Type>(array, row).into()),
        DataType::Int32 => Value::Integer(get::<Int32Type>(array, row).into()),
        DataType::Int64 => Value::Integer(get::<Int64Type>(array, row)),
        DataType::UInt8 => Value::Integer(get::<UInt8Type>(array, row).into()),
        DataType::UInt16 => Value::Integer(get::<UInt16Type>(array, row).into()),
        DataType::UInt32 => Value::Integer(get::<UInt32Type>(array, row).into()),
        DataType::UInt64 => Value::Decimal(display(get::<UInt64Type>(array, row), text)),
        DataType::Float16 => Value::Number(get::<Float16Type>(array, row).into()),
        // Through text, so that 0.1 does not become 0.10000000149011612.
        DataType::Float32 => {
            let shortest = display(get::<Float32Type>(array, row), text);
            Value::Number(shortest.parse().or(Err(Unfit))?)
        }
        DataType::Float64 => Value::Number(get::<Float64Type>(array, row)),
        DataType::Decimal128(_, scale) => decimal(get::<Decimal128Type>(array, row), *scale, text),
        DataType::Decimal256(_, scale) => decimal(get::<Decimal256Type>(array, row), *scale, text),
        DataType::Timestamp(unit, _) => Value::Timestamp(match unit {
            TimeUnit::Nanosecond => get::<TimestampNanosecondType>(array, row).div_euclid(1000),
            TimeUnit::Microsecond => get::<TimestampMicrosecondType>(array, row),
            _ => (get::<TimestampMillisecondType>(array, row).checked_mul(1000)).ok_or(Unfit)?,
        }),
        DataType::Date32 => {
            let days = i64::from(get::<Date32Type>(array, row));
            let midnight = Rfc3339(days.checked_mul(DAY_MICROS).ok_or(Unfit)?);
            Value::String(display(midnight, text).trim_end_matches("T00:00:00Z"))
        }
        DataType::Time32(_) => {
            let millis = i64::from(get::<Time32MillisecondType>(array, row));
            time_of_day(millis * 1_000_000, text)?
        }
        DataType::Time64(TimeUnit::Microsecond) => {
            let micros = get::<Time64MicrosecondType>(array, row);
            time_of_day(micros.saturating_mul(1000), text)?
        }
        DataType::Time64(_) => time_of_day(get::<Time64NanosecondType>(array, row), text)?,
        _ => Value::Null,
    })
}

fn display(value: impl std::fmt::Display, text: &mut String) -> &str {
    text.clear();
    write!(text, "{value}").expect("a String takes any write");
    text
}

fn decimal(unscaled: impl std::fmt::Display, scale: i8, text: &mut String) -> Value<'_> {
    let sign = usize::from(display(unscaled, text).starts_with('-'));
    if let Ok(scale @ 1..) = usize::try_from(scale) {
        while text.len() - sign <= scale {
            text.insert(sign, '0');
        }
        text.insert(text.len() - scale, '.');
    }
    Value::Decimal(text)
}

fn time_of_day(nanos: i64, text: &mut String) -> Result<Value<'_>, Unfit> {
    // PostgreSQL and DuckDB have this time too.
    if nanos == DAY_MICROS * 1000 {
        return Ok(Value::String("24:00:00"));
    }
    let time = jiff::civil::Time::MIN.checked_add(jiff::SignedDuration::from_nanos(nanos));
    Ok(Value::String(display(time.or(Err(Unfit))?, text)))
}

fn uuid<'a>(bytes: &[u8], text: &'a mut String) -> &'a str {
    let number = (bytes.iter()).fold(0_u128, |number, byte| number << 8 | u128::from(*byte));
    display(format_args!("{number:032x}"), text);
    for at in [8, 13, 18, 23] {
        text.insert(at, '-');
    }
    text
}

fn write_json(
    array: &dyn Array,
    shape: &Shape,
    row: usize,
    text: &mut String,
    out: &mut Vec<u8>,
) -> Result<(), Unfit> {
    let span = |offsets: &[i32]| offsets[row] as usize..offsets[row + 1] as usize;
    match shape {
        _ if array.is_null(row) => Value::Null.write_json(out),
        Shape::List(item) => {
            let list = array.as_list::<i32>();
            separated(b"[]", span(list.value_offsets()), out, |at, out| {
                write_json(list.values(), item, at, text, out)
            })?;
        }
        Shape::Struct(shapes) => {
            let members = array.as_struct();
            separated(b"{}", 0..shapes.len(), out, |at, out| {
                Value::String(members.fields()[at].name()).write_json(out);
                out.push(b':');
                write_json(members.column(at), &shapes[at], row, text, out)
            })?;
        }
        Shape::Map(parts) => {
            let map = array.as_map();
            separated(b"{}", span(map.value_offsets()), out, |at, out| {
                let start = out.len();
                write_json(map.keys(), &parts[0], at, text, out)?;
                // A name in JSON must be a string.
                if out[start] != b'"' {
                    let key = out.split_off(start);
                    Value::String(&String::from_utf8_lossy(&key)).write_json(out);
                }
                out.push(b':');
                write_json(map.values(), &parts[1], at, text, out)
            })?;
        }
        _ => scalar(array, shape, row, text)?.write_json(out),
    }
    Ok(())
}

fn separated(
    brackets: &[u8; 2],
    items: Range<usize>,
    out: &mut Vec<u8>,
    mut write: impl FnMut(usize, &mut Vec<u8>) -> Result<(), Unfit>,
) -> Result<(), Unfit> {
    out.push(brackets[0]);
    for at in items.clone() {
        if at > items.start {
            out.push(b',');
        }
        write(at, out)?;
    }
    out.push(brackets[1]);
    Ok(())
}
