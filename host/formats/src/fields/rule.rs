//! One output field of `[fields]`: converts the values that were extracted for it.

use weir_core::{
    RowFailure,
    records::{Column, ColumnBuilder, Field, FieldType, Value},
};

use super::convert::Conversion;
use crate::decoder::{Unwrapped, Unwrapper};

#[derive(Clone)]
pub(super) struct Rule {
    pub field: Field,
    pub conversion: Conversion,
    pub required: bool,
    pub unwrapper: Option<Unwrapper>,
}

/// Converts text, JSON or bytes to `field`'s type, as `[fields]` would. A value that fails is null.
pub fn convert_column(column: &Column, field: &Field, failures: &mut Vec<RowFailure>) -> Column {
    Rule::plain(field.clone()).convert_all(column, failures)
}

impl Rule {
    /// A rule with no options.
    pub fn plain(field: Field) -> Self {
        Self {
            conversion: Conversion::to(field.kind),
            field,
            required: false,
            unwrapper: None,
        }
    }

    pub fn nulls(&self, rows: usize) -> Column {
        ColumnBuilder::collect(self.field.kind, std::iter::repeat_n(Value::Null, rows))
    }

    pub fn convert_all(&self, column: &Column, failures: &mut Vec<RowFailure>) -> Column {
        if column.kind() == self.field.kind {
            return column.clone();
        }
        if self.field.kind == FieldType::String
            && let Some(text) = column.as_utf8()
        {
            return text;
        }
        let mut builder = ColumnBuilder::new(self.field.kind, column.rows());
        for row in 0..column.rows() {
            match column.value(row) {
                Value::String(text) if self.conversion.push_plain(text, &mut builder) => {}
                value => self.convert(value, row, &mut builder, failures),
            }
        }
        builder.finish()
    }

    /// Like [`Self::convert`], for valid JSON or a missing value. If it is known not to have escapes,
    /// a string needs no parsing.
    #[inline(always)]
    pub fn convert_json(
        &self,
        json: Option<&str>,
        may_have_escapes: bool,
        row: usize,
        builder: &mut ColumnBuilder,
        failures: &mut Vec<RowFailure>,
    ) {
        let Some(json) = json.filter(|&it| it != "null") else {
            return builder.push(Value::Null);
        };
        if self.unwrapper.is_none() {
            if self.field.kind == FieldType::String {
                let text = json.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
                if let Some(text) = text.filter(|it| !may_have_escapes || !it.contains('\\')) {
                    return builder.push(Value::String(text));
                }
            } else if self.conversion.push_plain_json(json, builder) {
                return;
            }
        }
        self.convert(Value::Json(json), row, builder, failures);
    }

    /// Appends the converted value, or null if it fails.
    fn convert(
        &self,
        value: Value<'_>,
        row: usize,
        builder: &mut ColumnBuilder,
        failures: &mut Vec<RowFailure>,
    ) {
        let unwrapped = match (self.unwrapper, value) {
            (Some(unwrap), Value::Json(json)) => unwrap(json),
            _ => Ok(Unwrapped::Unchanged),
        };
        let pushed = unwrapped.and_then(|it| match it {
            Unwrapped::Unchanged => self.conversion.push(value, builder),
            Unwrapped::Null => self.conversion.push(Value::Null, builder),
            Unwrapped::Bytes(bytes) => self.conversion.push(Value::Binary(&bytes), builder),
        });
        if let Err(cause) = pushed {
            builder.push(Value::Null);
            failures.push(self.failure(row, &cause));
        }
    }

    /// Whether the field takes this value as it was written, such as `0xff`, and not as JSON's 255.
    pub fn takes_verbatim(&self, json: &str) -> bool {
        match self.field.kind {
            FieldType::String | FieldType::Binary => !json.starts_with(['[', '{']),
            kind => kind == FieldType::Pairs,
        }
    }

    pub fn failure(&self, row: usize, cause: &str) -> RowFailure {
        RowFailure::new(row, format!("field `{}` {cause}", self.field.name))
    }
}
