use arrow_array::builder::{
    ArrayBuilder, BooleanBuilder, Float64Builder, Int64Builder, LargeBinaryBuilder,
    LargeStringBuilder,
};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};

use super::{Column, FieldType, Value};

/// Builds a column value by value. A value of another type is a bug in the caller, and panics.
pub struct ColumnBuilder {
    kind: FieldType,
    storage: Storage,
}

enum Storage {
    Bits(BooleanBuilder),
    Integers(Int64Builder),
    Numbers(Float64Builder),
    Text(LargeStringBuilder),
    Binary(LargeBinaryBuilder),
    Pairs(Box<PairsBuilder>),
}

struct PairsBuilder {
    offsets: Vec<i64>,
    names: LargeStringBuilder,
    values: LargeBinaryBuilder,
    nulls: NullBufferBuilder,
}

impl ColumnBuilder {
    pub fn new(kind: FieldType, rows: usize) -> Self {
        let storage = match kind {
            FieldType::Boolean => Storage::Bits(BooleanBuilder::with_capacity(rows)),
            FieldType::Integer | FieldType::Timestamp => {
                Storage::Integers(Int64Builder::with_capacity(rows))
            }
            FieldType::Number => Storage::Numbers(Float64Builder::with_capacity(rows)),
            FieldType::Decimal | FieldType::String | FieldType::Json => {
                Storage::Text(LargeStringBuilder::with_capacity(rows, 0))
            }
            FieldType::Binary => Storage::Binary(LargeBinaryBuilder::with_capacity(rows, 0)),
            FieldType::Pairs => Storage::Pairs(Box::new(PairsBuilder {
                offsets: vec![0],
                names: LargeStringBuilder::with_capacity(0, 0),
                values: LargeBinaryBuilder::with_capacity(0, 0),
                nulls: NullBufferBuilder::new(rows),
            })),
        };
        Self { kind, storage }
    }

    pub fn collect<'a>(kind: FieldType, values: impl IntoIterator<Item = Value<'a>>) -> Column {
        let values = values.into_iter();
        let mut builder = Self::new(kind, values.size_hint().0);
        values.for_each(|value| builder.push(value));
        builder.finish()
    }

    #[inline(always)]
    pub fn push(&mut self, value: Value<'_>) {
        use Value::{Decimal, Integer, Json, Null, String, Timestamp};
        match (&mut self.storage, value) {
            (Storage::Bits(bits), Value::Boolean(flag)) => bits.append_value(flag),
            (Storage::Integers(all), Integer(one) | Timestamp(one)) => all.append_value(one),
            (Storage::Numbers(all), Value::Number(one)) => all.append_value(one),
            (Storage::Text(all), String(one) | Decimal(one) | Json(one)) => all.append_value(one),
            (Storage::Binary(all), Value::Binary(one)) => all.append_value(one),
            (Storage::Pairs(_), Value::Pairs(pairs)) => self.push_pairs(pairs.iter()),
            (Storage::Bits(bits), Null) => bits.append_null(),
            (Storage::Integers(all), Null) => all.append_null(),
            (Storage::Numbers(all), Null) => all.append_null(),
            (Storage::Text(all), Null) => all.append_null(),
            (Storage::Binary(all), Null) => all.append_null(),
            (Storage::Pairs(all), Null) => {
                all.offsets.push(all.names.len() as i64);
                all.nulls.append_null();
            }
            _ => panic!("a {} column cannot hold this value", self.kind),
        }
    }

    pub fn push_pairs<N: AsRef<str>, V: AsRef<[u8]>>(
        &mut self,
        pairs: impl IntoIterator<Item = (N, Option<V>)>,
    ) {
        let Storage::Pairs(all) = &mut self.storage else {
            panic!("a {} column cannot hold pairs", self.kind);
        };
        for (name, value) in pairs {
            all.names.append_value(name);
            all.values.append_option(value);
        }
        all.offsets.push(all.names.len() as i64);
        all.nulls.append_non_null();
    }

    pub fn finish(self) -> Column {
        match self.storage {
            Storage::Bits(mut bits) => Column::booleans(bits.finish()),
            Storage::Integers(mut all) if self.kind == FieldType::Timestamp => {
                Column::timestamps(all.finish())
            }
            Storage::Integers(mut all) => Column::integers(all.finish()),
            Storage::Numbers(mut all) => Column::numbers(all.finish()),
            Storage::Text(mut all) => Column::text(self.kind, all.finish()),
            Storage::Binary(mut all) => Column::binary(all.finish()),
            Storage::Pairs(mut all) => Column::pairs(
                OffsetBuffer::new(all.offsets.into()),
                all.names.finish(),
                all.values.finish(),
                all.nulls.finish(),
            )
            .expect("names and values grow together"),
        }
    }
}
