//! Writes records as a Parquet file.

use std::{
    io::{self, Write},
    iter::repeat_n,
    sync::Arc,
};

use arrow_array::{
    ArrayRef, Decimal128Array, RecordBatch,
    cast::AsArray,
    types::{Int64Type, TimestampMicrosecondType},
};
use indexmap::IndexMap;
use parquet::{
    arrow::{ArrowWriter, arrow_writer::ArrowWriterOptions},
    basic::Compression,
    errors::{ParquetError, Result},
    file::properties::WriterProperties,
};
use weir_core::{
    Layout,
    records::{Column, FieldType, Records, Value, is_decimal},
};
use weir_manifest::{Count, Key, Problem, within};

/// The most digits that Spark, Trino and DuckDB read as a decimal.
const PRECISION: u8 = 38;
const DEFAULT_SCALE: usize = 18;

/// A row group is in memory until it is whole.
const ROW_GROUP_BYTES: usize = 32 << 20;

/// From the sink's manifest keys `scale` and `compression`.
#[derive(Clone, Copy)]
pub struct ParquetOptions<'a> {
    /// How many digits of a decimal follow the point, unless `field_scales` names its field.
    pub scale: Option<Count>,
    pub field_scales: Option<&'a IndexMap<String, Count>>,
    /// Compress the columns with Snappy.
    pub is_compressed: bool,
}

pub struct ParquetEncoder {
    /// Each field's name, and the scale that applies if it is a decimal.
    pub columns: Vec<(String, usize)>,
    /// Compress the columns with Snappy.
    pub is_compressed: bool,
}

impl ParquetEncoder {
    pub fn plan(options: ParquetOptions<'_>, layout: &Layout, key: &Key) -> Result<Self, Problem> {
        if layout.fields.is_empty() {
            return Err(key
                .join("format")
                .problem(format!("output `{}` has no field", layout.output))
                .fix("`keep` one"));
        }
        let scales = 0..=usize::from(PRECISION);
        let default = options.scale.map_or(DEFAULT_SCALE, |it| it.0);
        within(key, "scale", default, scales.clone())?;
        let mut columns = Vec::from_iter(layout.fields.iter().map(|it| (it.name.clone(), default)));
        let table = key.join("scale");
        for (name, scale) in options.field_scales.into_iter().flatten() {
            let at = layout.require(name, &table.join(name))?;
            if layout.fields[at].kind != FieldType::Decimal {
                let problem = table.join(name).problem("this field is not a decimal");
                return Err(problem.fix("remove it from `scale`"));
            }
            within(&table, name, scale.0, scales.clone())?;
            columns[at].1 = scale.0;
        }
        Ok(Self {
            columns,
            is_compressed: options.is_compressed,
        })
    }

    /// Why the record cannot be written, if one of its decimals would lose a digit.
    pub fn refusal(&self, records: &Records, row: usize) -> Option<String> {
        let columns = self.columns.iter().zip(records.columns());
        let mut decimals = columns.filter(|(_, it)| it.kind() == FieldType::Decimal);
        let ((name, scale), _) = decimals.find(|((_, scale), column)| {
            matches!(column.value(row), Value::Decimal(text) if unscaled(text, *scale).is_none())
        })?;
        Some(format!(
            "its record cannot be sent: `{name}` does not fit a decimal with {} digits before the \
             point and {scale} after it; change `scale`",
            usize::from(PRECISION) - scale
        ))
    }

    /// Writes one file of all `parts`. There must be at least one, and no record with a [`Self::refusal`].
    pub fn write(
        &self,
        mut parts: impl Iterator<Item = io::Result<Records>>,
        out: impl Write + Send,
    ) -> io::Result<()> {
        let first = parts.next().ok_or(io::ErrorKind::InvalidInput)??;
        let first = self.batch(&first).map_err(to_io)?;
        let properties = WriterProperties::builder().set_compression(match self.is_compressed {
            true => Compression::SNAPPY,
            false => Compression::UNCOMPRESSED,
        });
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_skip_arrow_metadata(true);
        let mut writer =
            ArrowWriter::try_new_with_options(out, first.schema(), options).map_err(to_io)?;
        writer.write(&first).map_err(to_io)?;
        for part in parts {
            if writer.memory_size() >= ROW_GROUP_BYTES {
                writer.flush().map_err(to_io)?;
            }
            let batch = self.batch(&part?);
            batch.and_then(|it| writer.write(&it)).map_err(to_io)?;
        }
        writer.close().map(drop).map_err(to_io)
    }

    fn batch(&self, records: &Records) -> Result<RecordBatch> {
        // Every column is nullable, so that all of a sink's files have the same schema.
        let columns = self.columns.iter().zip(records.columns());
        let columns = columns.map(|((name, scale), it)| Ok((name, array(it, *scale)?, true)));
        Ok(RecordBatch::try_from_iter_with_nullable(
            columns.collect::<Result<Vec<_>>>()?,
        )?)
    }
}

/// Keeps the kind of an error from the output, such as a full disk.
fn to_io(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => cause.downcast().map_or_else(io::Error::other, |it| *it),
        error => io::Error::other(error),
    }
}

/// A decimal column must hold only values that fit `scale`.
fn array(column: &Column, scale: usize) -> Result<ArrayRef> {
    Ok(match column.kind() {
        FieldType::Timestamp => {
            let micros = column.array().as_primitive::<Int64Type>();
            let times = micros.reinterpret_cast::<TimestampMicrosecondType>();
            Arc::new(times.with_timezone_utc())
        }
        FieldType::Decimal => {
            let texts = column.array().as_string::<i64>().iter();
            let numbers = Decimal128Array::from_iter(texts.map(|it| unscaled(it?, scale)));
            Arc::new(numbers.with_precision_and_scale(PRECISION, scale as i8)?)
        }
        _ => column.array().slice(0, column.rows()),
    })
}

/// The number times ten to the power of `scale`. `None` if that would lose a digit.
fn unscaled(text: &str, scale: usize) -> Option<i128> {
    let unsigned = is_decimal(text).then(|| text.trim_start_matches('-'))?;
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let (whole, fraction) = (
        whole.trim_start_matches('0'),
        fraction.trim_end_matches('0'),
    );
    if whole.len() + scale > PRECISION.into() {
        return None;
    }
    let zeros = repeat_n(b'0', scale.checked_sub(fraction.len())?);
    let digits = whole.bytes().chain(fraction.bytes()).chain(zeros);
    let number = digits.fold(0, |number, digit| number * 10 + i128::from(digit - b'0'));
    Some(if text.starts_with('-') {
        -number
    } else {
        number
    })
}

#[cfg(test)]
mod tests {
    use arrow_array::Array;
    use bytes::Bytes;
    use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
    use weir_core::records::ColumnBuilder;

    use super::*;

    #[test]
    fn every_type_is_read_back_with_its_nulls() {
        let column = |kind, value| ColumnBuilder::collect(kind, [Value::Null, value, Value::Null]);
        let mut pairs = ColumnBuilder::new(FieldType::Pairs, 3);
        pairs.push_pairs([("cut off", Some("x"))]);
        pairs.push_pairs([("a", Some("b")), ("a", None)]);
        pairs.push(Value::Null);
        let columns = vec![
            column(FieldType::Boolean, Value::Boolean(true)),
            column(FieldType::Integer, Value::Integer(i64::MIN)),
            column(FieldType::Number, Value::Number(0.1)),
            column(FieldType::Timestamp, Value::Timestamp(-1)),
            column(FieldType::Decimal, Value::Decimal("1.10")),
            column(FieldType::String, Value::String("blå")),
            column(FieldType::Binary, Value::Binary(b"\xff")),
            column(FieldType::Json, Value::Json("[1]")),
            pairs.finish(),
        ];
        let encoder = ParquetEncoder {
            columns: Vec::from_iter(columns.iter().map(|it| (it.kind().to_string(), 3))),
            is_compressed: true,
        };
        let records = Records::new(3, columns).slice(1, 2);
        let mut file = Vec::new();
        encoder.write([Ok(records)].into_iter(), &mut file).unwrap();
        let read = ParquetRecordBatchReader::try_new(Bytes::from(file), 9)
            .unwrap()
            .next()
            .unwrap()
            .unwrap();
        assert!(
            read.columns()
                .iter()
                .all(|it| it.len() == 2 && it.is_null(1))
        );
        assert!(read["boolean"].as_boolean().value(0));
        assert_eq!(
            read["integer"].as_primitive::<Int64Type>().value(0),
            i64::MIN
        );
        assert_eq!(
            read["number"]
                .as_primitive::<arrow_array::types::Float64Type>()
                .value(0),
            0.1
        );
        let times = read["timestamp"].as_primitive::<TimestampMicrosecondType>();
        assert_eq!((times.value(0), times.timezone()), (-1, Some("UTC")));
        let decimals = read["decimal"].as_primitive::<arrow_array::types::Decimal128Type>();
        assert_eq!(decimals.value_as_string(0), "1.100");
        let texts = ["string", "json"].map(|it| read[it].as_string::<i32>().value(0));
        assert_eq!(texts, ["blå", "[1]"]);
        assert_eq!(read["binary"].as_binary::<i32>().value(0), b"\xff");
        let pairs = read["pairs"].as_list::<i32>().value(0);
        let values = pairs.as_struct()["value"].as_binary::<i32>();
        assert_eq!(Vec::from_iter(values), [Some(&b"b"[..]), None]);
    }
}
