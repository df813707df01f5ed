//! Converts values to another type: where their place asks for it, and in `CAST`.

use bigdecimal::{RoundingMode, ToPrimitive};
use sqlparser::ast::{DataType, ExactNumberInfo};
use weir_core::{
    RowFailure,
    records::{Column, ColumnBuilder, Field, FieldType, Value, is_decimal},
};
use weir_formats::convert_column;

use crate::{
    decimal::{self, MAX_DIGITS, give_decimal},
    error::{Mistake, Result},
    functions::time,
    kernel::{OUT_OF_RANGE, RowResult, by_row, call, give},
    tree::Expr,
    types::Type,
};

/// Converts without a cast, where that can surprise nobody.
pub(crate) fn coerce(value: Expr, to: Type) -> Result<Expr> {
    let is_bytes_as_text = (value.kind, to) == (Type::Binary, Type::String);
    if value.kind.widens_to(to) || value.is_untyped() || is_bytes_as_text {
        return convert(value, to);
    }
    let message = format!("this is {}, and must be {to}", value.kind);
    Err(value.mistake(
        message,
        match to {
            Type::Boolean => "compare it with something".to_owned(),
            Type::Timestamp => {
                "use `to_timestamp`, or cast each side, as in `b::timestamp - a::timestamp`"
                    .to_owned()
            }
            _ => format!("convert it with `CAST(... AS {to})`"),
        },
    ))
}

/// Like [`coerce`], but an array or an object is no text to search or to cut.
pub(crate) fn coerce_argument(value: Expr, to: Type) -> Result<Expr> {
    if (value.kind, to) != (Type::Json, Type::String) {
        return coerce(value, to);
    }
    let field = Field::new(&value.label, FieldType::String);
    call(&field.name.clone(), to, vec![value], move |call| {
        let (column, texts) = (
            &call.operands[0].column,
            convert_text(&call.operands[0].column, &field),
        );
        call.failures = texts.1;
        for row in 0..call.rows {
            if matches!(column.value(row), Value::Json(json) if json.starts_with(['[', '{'])) {
                call.fail(
                    row,
                    &field.name,
                    "is an array or an object; use `= ANY(...)`, or cast it to `text`",
                );
            }
        }
        texts.0
    })
}

pub(crate) fn coerce_all(values: Vec<Expr>, to: Type) -> Result<Vec<Expr>> {
    values.into_iter().map(|it| coerce(it, to)).collect()
}

pub(crate) fn convert(value: Expr, to: Type) -> Result<Expr> {
    convert_or(value, to, false)
}

/// With `is_lenient`, a value that cannot be converted gives null.
pub(crate) fn cast(value: Expr, to: &DataType, is_lenient: bool) -> Result<Expr> {
    let kind = type_named(to).map_err(|it| it.at(&value.span))?;
    // A JSON number is rounded, as any other.
    let is_rounded = (value.kind, kind) == (Type::Json, Type::Integer);
    let value = if is_rounded {
        convert_or(value, Type::Decimal, is_lenient)?
    } else {
        value
    };
    let mut value = convert_or(value, kind, is_lenient)?;
    value.is_raw = false;
    match to {
        DataType::Date => time::start_of_day(value),
        DataType::Decimal(size) | DataType::Numeric(size) => match *size {
            ExactNumberInfo::None => Ok(value),
            ExactNumberInfo::Precision(digits) => fit(value, digits, 0, is_lenient),
            ExactNumberInfo::PrecisionAndScale(digits, places) => {
                fit(value, digits, places, is_lenient)
            }
        },
        _ => Ok(value),
    }
}

fn type_named(name: &DataType) -> Result<Type> {
    let name = match name {
        DataType::Decimal(_) | DataType::Numeric(_) => return Ok(Type::Decimal),
        DataType::Timestamp(None, _) | DataType::Date => return Ok(Type::Timestamp),
        _ => name.to_string().to_lowercase(),
    };
    Ok(match &*name {
        "boolean" | "bool" => Type::Boolean,
        "integer" | "int" | "bigint" | "smallint" | "int4" | "int8" => Type::Integer,
        "number" | "double" | "double precision" | "float" | "float8" | "real" => Type::Number,
        "string" | "text" | "varchar" => Type::String,
        "binary" | "bytea" => Type::Binary,
        "json" | "jsonb" => Type::Json,
        "pairs" => Type::Pairs,
        _ => {
            let fix = "use `boolean`, `integer`, `number`, `decimal`, `timestamp`, `date`, \
                       `string`, `binary`, `json` or `pairs`";
            return Err(Mistake::new("this is cast to an unknown type", fix));
        }
    })
}

fn convert_or(value: Expr, to: Type, is_lenient: bool) -> Result<Expr> {
    use Type::{Boolean, Decimal, Integer, Interval, Json, Null, Number, Pairs, Timestamp};
    let from = value.kind;
    let is_possible = match (from, to) {
        _ if from == to => return Ok(value),
        (Null, _) => return Ok(Expr::literal(to, Value::Null).spanning(value.span)),
        (Interval, _) | (_, Interval) => false,
        (_, Pairs) => from == Json,
        (Boolean, Integer) | (Integer, Boolean) => true,
        _ => from.is_text() || to.is_text() || (from.is_numeric() && to.is_numeric()),
    };
    if !is_possible {
        let fix = match (from, to) {
            (Timestamp | Interval, _) => "take its seconds with `extract(epoch FROM ...)`",
            (_, Interval) => "write an interval as in `INTERVAL '5 minutes'`",
            (_, Timestamp) => "use `to_timestamp` or `to_timestamp_millis`",
            _ => "use `CASE` to say what each value becomes",
        };
        return Err(value.mistake(format!("{from} cannot be made {to}"), fix));
    }
    let label = value.label.clone();
    let mut converted = match (from, to) {
        (Boolean | Decimal | Number, Integer) | (Integer, Boolean | Number) => {
            by_row("CAST", to, vec![value], move |row, out| {
                let converted = convert_number(row.values[0], to);
                give(out, converted.or_else(|cause| null_if(is_lenient, cause))?)
            })
        }
        _ => {
            let field = Field::new(&label, to.storage());
            call("CAST", to, vec![value], move |call| {
                let (converted, failures) = convert_text(&call.operands[0].column, &field);
                if !is_lenient {
                    call.failures = failures;
                }
                converted
            })
        }
    }?;
    converted.label = label;
    Ok(converted)
}

fn null_if(is_lenient: bool, cause: &'static str) -> RowResult<Value<'static>> {
    is_lenient.then_some(Value::Null).ok_or(cause)
}

fn convert_number(value: Value<'_>, to: Type) -> RowResult<Value<'static>> {
    let integer = match value {
        Value::Integer(it) if to == Type::Boolean => return Ok(Value::Boolean(it != 0)),
        Value::Integer(it) => return Ok(Value::Number(it as f64)),
        Value::Boolean(it) => Some(it.into()),
        Value::Number(it) => it.round_ties_even().to_i64(),
        Value::Decimal(it) if let Ok(whole) = it.parse() => Some(whole),
        Value::Decimal(it) => {
            (decimal::parse(it)?.with_scale_round(0, RoundingMode::HalfUp)).to_i64()
        }
        _ => None,
    };
    integer.map(Value::Integer).ok_or(OUT_OF_RANGE)
}

/// Converts as `[fields]` does, except that a long integer may lose digits as a number.
fn convert_text(column: &Column, to: &Field) -> (Column, Vec<RowFailure>) {
    let (mut out, mut others) = (ColumnBuilder::new(to.kind, column.rows()), Vec::new());
    for row in 0..column.rows() {
        let plain = convert_plain(column.value(row), to.kind);
        others.extend(plain.is_none().then_some(row as u32));
        out.push(plain.unwrap_or(Value::Null));
    }
    let (plain, mut failures) = (out.finish(), Vec::new());
    if others.is_empty() {
        return (plain, failures);
    }
    let converted = convert_column(&column.take(&others.clone().into()), to, &mut failures);
    (failures.iter_mut()).for_each(|it| it.row = others[it.row] as usize);
    let mut others = others.into_iter().enumerate().peekable();
    let values = (0..column.rows()).map(|row| {
        let other = others.next_if(|it| it.1 as usize == row);
        other.map_or_else(|| plain.value(row), |it| converted.value(it.0))
    });
    (ColumnBuilder::collect(to.kind, values), failures)
}

/// For numbers, and strings without escapes, which nearly all members of a body are.
#[inline(always)]
fn convert_plain(value: Value<'_>, to: FieldType) -> Option<Value<'_>> {
    let number = |text: &str| text.parse().ok().filter(|it: &f64| it.is_finite());
    Some(match (value, to) {
        (Value::Null, _) => Value::Null,
        (Value::Json(json), FieldType::Decimal) if is_decimal(json) && json.len() <= MAX_DIGITS => {
            Value::Decimal(json)
        }
        (Value::Json(json), FieldType::Integer) => Value::Integer(json.parse().ok()?),
        (Value::Json(json), FieldType::Number) if !json.starts_with('"') => {
            Value::Number(number(json)?)
        }
        (Value::Json(text) | Value::String(text) | Value::Decimal(text), FieldType::Number) => {
            let text = if let Value::Json(_) = value {
                text.trim_matches('"')
            } else {
                text
            };
            let is_integer = text.bytes().all(|it| it.is_ascii_digit() || it == b'-');
            Value::Number(number(text).filter(|_| is_integer)?)
        }
        (Value::Json(json), FieldType::String) if !json.bytes().any(|it| it == b'\\') => {
            Value::String(json.strip_prefix('"')?.strip_suffix('"')?)
        }
        _ => return None,
    })
}

/// Rounds a decimal to `places`, and fails it if it then has more than `digits`.
fn fit(value: Expr, digits: u64, places: i64, is_lenient: bool) -> Result<Expr> {
    if !(1..=MAX_DIGITS as u64).contains(&digits) || !(0..=digits as i64).contains(&places) {
        let fix = format!("use 1 to {MAX_DIGITS} digits, and no more places than digits");
        return Err(value.mistake("this is cast to a decimal of an impossible size", fix));
    }
    by_row("CAST", Type::Decimal, vec![value], move |row, out| {
        let rounded = decimal::parse(row.text(0))?.with_scale_round(places, RoundingMode::HalfUp);
        match rounded.digits() <= digits {
            true => give_decimal(out, &rounded),
            false => give(out, null_if(is_lenient, OUT_OF_RANGE)?),
        }
    })
}
