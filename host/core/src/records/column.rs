use std::{ops::Range, sync::Arc};

use arrow_array::{
    Array, BooleanArray, Float64Array, Int64Array, LargeBinaryArray, LargeListArray,
    LargeStringArray, StructArray, UInt32Array, cast::AsArray,
};
use arrow_buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow_schema::{ArrowError, DataType, Field, Fields};

use super::{FieldType, Pairs, Value};

/// One field's values. Offsets are 64 bits wide so that joining columns cannot overflow them.
#[derive(Clone, Debug)]
pub struct Column {
    kind: FieldType,
    values: Arc<Values>,
}

/// An Arrow array of a known type, so that reading a value needs no downcast.
#[derive(Debug)]
enum Values {
    Bits(BooleanArray),
    Integers(Int64Array),
    Numbers(Float64Array),
    Text(LargeStringArray),
    /// See [`Column::with_plain_strings`]. If a string has escapes, the second has each one's text.
    Members(LargeStringArray, Option<Box<LargeStringArray>>),
    Binary(LargeBinaryArray),
    Pairs(LargeListArray),
}

/// All the values of a column as one text, without separators.
#[derive(Clone, Copy)]
pub struct JoinedText<'a> {
    pub text: &'a str,
    offsets: &'a [i64],
    nulls: Option<&'a NullBuffer>,
}

impl JoinedText<'_> {
    /// Where a row is in the text. `None` if it is null, or starts or ends inside a character.
    #[inline]
    pub fn range(&self, row: usize) -> Option<Range<usize>> {
        let [start, end] = [row, row + 1].map(|at| (self.offsets[at] - self.offsets[0]) as usize);
        let is_null = self.nulls.is_some_and(|it| it.is_null(row));
        (!is_null && self.text.get(start..end).is_some()).then_some(start..end)
    }
}

impl Column {
    pub fn booleans(array: BooleanArray) -> Self {
        Self::new(FieldType::Boolean, array)
    }

    pub fn integers(array: Int64Array) -> Self {
        Self::new(FieldType::Integer, array)
    }

    pub fn timestamps(array: Int64Array) -> Self {
        Self::new(FieldType::Timestamp, array)
    }

    pub fn numbers(array: Float64Array) -> Self {
        Self::new(FieldType::Number, array)
    }

    pub fn binary(array: LargeBinaryArray) -> Self {
        Self::new(FieldType::Binary, array)
    }

    /// A string, decimal or JSON column. The caller must have validated decimals and JSON.
    pub fn text(kind: FieldType, array: LargeStringArray) -> Self {
        use FieldType::{Decimal, Json, String};
        assert!(matches!(kind, String | Decimal | Json));
        Self::new(kind, array)
    }

    pub fn pairs(
        offsets: OffsetBuffer<i64>,
        names: LargeStringArray,
        values: LargeBinaryArray,
        nulls: Option<NullBuffer>,
    ) -> Result<Self, ArrowError> {
        let parts = Fields::from(vec![
            Field::new("name", DataType::LargeUtf8, false),
            Field::new("value", DataType::LargeBinary, true),
        ]);
        let entry = Field::new("entry", DataType::Struct(parts.clone()), false);
        let entries = StructArray::try_new(parts, vec![Arc::new(names), Arc::new(values)], None)?;
        let list = LargeListArray::try_new(Arc::new(entry), offsets, Arc::new(entries), nulls)?;
        Ok(Self::new(FieldType::Pairs, list))
    }

    /// `array` must be of the type that stores `kind`.
    fn new(kind: FieldType, array: impl Array) -> Self {
        let array: &dyn Array = &array;
        let values = match kind {
            FieldType::Boolean => Values::Bits(array.as_boolean().clone()),
            FieldType::Integer | FieldType::Timestamp => {
                Values::Integers(array.as_primitive().clone())
            }
            FieldType::Number => Values::Numbers(array.as_primitive().clone()),
            FieldType::Decimal | FieldType::String | FieldType::Json => {
                Values::Text(array.as_string().clone())
            }
            FieldType::Binary => Values::Binary(array.as_binary().clone()),
            FieldType::Pairs => Values::Pairs(array.as_list().clone()),
        };
        let values = Arc::new(values);
        Self { kind, values }
    }

    /// A JSON column whose strings are read as [`Value::String`]. A sink that wants text, as for a key
    /// or a CSV cell, then gets them without quotes. Its array still holds JSON.
    pub fn with_plain_strings(&self) -> Self {
        let (Values::Text(all), FieldType::Json) = (&*self.values, self.kind) else {
            return self.clone();
        };
        let offsets = all.value_offsets();
        let bytes = &all.value_data()[offsets[0] as usize..offsets[all.len()] as usize];
        let texts = bytes.contains(&b'\\').then(|| {
            // Half a surrogate pair is valid JSON and no text, so it keeps its escapes.
            let text = |json: &str| {
                serde_json::from_str(json).unwrap_or_else(|_| json.trim_matches('"').to_owned())
            };
            Box::new(
                all.iter()
                    .map(|it| it.filter(|it| it.starts_with('"')).map(text))
                    .collect(),
            )
        });
        let (kind, values) = (self.kind, Arc::new(Values::Members(all.clone(), texts)));
        Self { kind, values }
    }

    /// A column like this one, with the values of `array`.
    fn with_array(&self, array: impl Array) -> Self {
        let column = Self::new(self.kind, array);
        match *self.values {
            Values::Members(..) => column.with_plain_strings(),
            _ => column,
        }
    }

    pub fn kind(&self) -> FieldType {
        self.kind
    }

    pub fn array(&self) -> &dyn Array {
        match &*self.values {
            Values::Bits(array) => array,
            Values::Integers(array) => array,
            Values::Numbers(array) => array,
            Values::Text(array) | Values::Members(array, _) => array,
            Values::Binary(array) => array,
            Values::Pairs(array) => array,
        }
    }

    pub fn rows(&self) -> usize {
        self.array().len()
    }

    #[inline(always)]
    pub fn value(&self, row: usize) -> Value<'_> {
        match &*self.values {
            Values::Bits(all) if all.is_valid(row) => Value::Boolean(all.value(row)),
            Values::Integers(all) if all.is_valid(row) => match self.kind {
                FieldType::Timestamp => Value::Timestamp(all.value(row)),
                _ => Value::Integer(all.value(row)),
            },
            Values::Numbers(all) if all.is_valid(row) => Value::Number(all.value(row)),
            Values::Text(all) if all.is_valid(row) => match self.kind {
                FieldType::Decimal => Value::Decimal(all.value(row)),
                FieldType::Json => Value::Json(all.value(row)),
                _ => Value::String(all.value(row)),
            },
            Values::Members(all, texts) if all.is_valid(row) => {
                let json = all.value(row);
                match json.strip_prefix('"').and_then(|it| it.strip_suffix('"')) {
                    Some(text) => Value::String(texts.as_ref().map_or(text, |it| it.value(row))),
                    None => Value::Json(json),
                }
            }
            Values::Binary(all) if all.is_valid(row) => Value::Binary(all.value(row)),
            Values::Pairs(all) if all.is_valid(row) => {
                let (offsets, names, values) = self.entries();
                Value::Pairs(Pairs {
                    names,
                    values,
                    start: offsets[row] as usize,
                    end: offsets[row + 1] as usize,
                })
            }
            _ => Value::Null,
        }
    }

    /// The offsets, names and values of a column of pairs.
    pub fn entries(&self) -> (&[i64], &LargeStringArray, &LargeBinaryArray) {
        let list = self.array().as_list::<i64>();
        let entries = list.values().as_struct();
        (
            list.value_offsets(),
            entries.column(0).as_string(),
            entries.column(1).as_binary(),
        )
    }

    /// The values' bytes, and a word for each value's offset or fixed width.
    pub fn bytes(&self, rows: Range<usize>) -> usize {
        const WORD: usize = 8;
        let span = |offsets: &[i64], of: &Range<usize>| {
            offsets[of.start] as usize..offsets[of.end] as usize
        };
        let variable = match &*self.values {
            Values::Text(all) | Values::Members(all, _) => span(all.value_offsets(), &rows).len(),
            Values::Binary(all) => span(all.value_offsets(), &rows).len(),
            Values::Pairs(_) => {
                let (offsets, names, values) = self.entries();
                let entries = span(offsets, &rows);
                span(names.value_offsets(), &entries).len()
                    + span(values.value_offsets(), &entries).len()
                    + 2 * WORD * entries.len()
            }
            _ => 0,
        };
        variable + WORD * rows.len()
    }

    /// A binary column as text, without copying it, if all of it is UTF-8.
    pub fn as_utf8(&self) -> Option<Self> {
        let array = self.array().as_binary_opt::<i64>()?;
        // Arrow would check the whole buffer, of which a batch may be a small slice.
        let offsets = array.offsets();
        let (start, end) = (offsets[0], offsets[array.len()]);
        let data: Buffer = array
            .values()
            .slice_with_length(start as usize, (end - start) as usize);
        let offsets = OffsetBuffer::new(offsets.iter().map(|offset| offset - start).collect());
        let text = LargeStringArray::try_new(offsets, data, array.nulls().cloned()).ok()?;
        Some(Self::text(FieldType::String, text))
    }

    /// `None` unless the column holds text, or bytes that together are UTF-8.
    pub fn joined_text(&self) -> Option<JoinedText<'_>> {
        let (offsets, data) = match &*self.values {
            Values::Text(all) => (all.value_offsets(), all.value_data()),
            Values::Binary(all) => (all.value_offsets(), all.value_data()),
            _ => return None,
        };
        let bytes = &data[offsets[0] as usize..offsets[self.rows()] as usize];
        Some(JoinedText {
            text: simdutf8::basic::from_utf8(bytes).ok()?,
            offsets,
            nulls: self.array().nulls(),
        })
    }

    pub fn slice(&self, start: usize, rows: usize) -> Self {
        self.with_array(self.array().slice(start, rows))
    }

    /// Selects rows by index. A null index gives a null.
    pub fn take(&self, indices: &UInt32Array) -> Self {
        let array = arrow_select::take::take(self.array(), indices, None);
        self.with_array(array.expect("indices are checked where they enter"))
    }

    pub(super) fn concat<'a>(parts: impl Iterator<Item = &'a Self>) -> Self {
        let parts: Vec<&Self> = parts.collect();
        let arrays: Vec<&dyn Array> = parts.iter().map(|part| part.array()).collect();
        let array = arrow_select::concat::concat(&arrays);
        parts[0].with_array(array.expect("parts have one type"))
    }
}

impl PartialEq for Column {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind && self.array() == other.array()
    }
}
