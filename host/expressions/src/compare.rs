//! Comparisons, and all that is built on them: `BETWEEN`, `IN`, `NULLIF` and `GREATEST`.

use std::cmp::Ordering;

use arrow_array::{
    BooleanArray,
    types::{Float64Type, Int64Type},
};
use arrow_buffer::BooleanBuffer;
use weir_core::records::{Column, FieldType, Value};

use crate::{
    cast::coerce_all,
    decimal,
    error::{Mistake, Result},
    functions::json,
    kernel::{Call, by_row, by_row_with_nulls, call, give, pairs},
    tree::{Expr, Node, span_of},
    types::{Type, common_type, compared_type},
};

/// Whether it holds if the left side is less, equal and greater.
#[derive(Clone, Copy)]
pub(crate) struct Comparison(pub [bool; 3]);

impl Comparison {
    pub fn plan(self, operands: Vec<Expr>) -> Result<Expr> {
        let is_ordering = self.0[0] != self.0[2];
        let operands = comparable(operands, is_ordering, compared_type)?;
        call("comparison", Type::Boolean, operands, move |call| {
            let operands = call.operands;
            match operands[0].column.kind() {
                FieldType::Integer | FieldType::Timestamp => {
                    self.each(call, pairs::<Int64Type>(operands), |a, b| a.cmp(&b))
                }
                FieldType::Number => self.each(call, pairs::<Float64Type>(operands), order_numbers),
                _ => self.each(
                    call,
                    |row| (operands[0].value(row), operands[1].value(row)),
                    order,
                ),
            }
        })
    }

    #[inline(always)]
    fn each<T>(
        self,
        call: &Call<'_>,
        pair: impl Fn(usize) -> (T, T),
        order: impl Fn(T, T) -> Ordering,
    ) -> Column {
        let flags = BooleanBuffer::collect_bool(call.rows, |row| {
            let (a, b) = pair(row);
            self.0[(order(a, b) as isize + 1) as usize]
        });
        Column::booleans(BooleanArray::new(flags, call.nulls()))
    }
}

pub(crate) fn is_distinct(operands: Vec<Expr>) -> Result<Expr> {
    let operands = comparable(operands, false, compared_type)?;
    by_row_with_nulls("IS", Type::Boolean, operands, |row, out| {
        give(
            out,
            Value::Boolean(order(row.values[0], row.values[1]).is_ne()),
        )
    })
}

/// The operands are the value, and its lower and upper bound.
pub(crate) fn between(operands: Vec<Expr>) -> Result<Expr> {
    let operands = comparable(operands, true, compared_type)?;
    by_row_with_nulls("BETWEEN", Type::Boolean, operands, |row, out| {
        let at_most = |a: usize, b: usize| match (row.values[a], row.values[b]) {
            (Value::Null, _) | (_, Value::Null) => None,
            (a, b) => Some(order(a, b).is_le()),
        };
        let value = match (at_most(1, 0), at_most(0, 2)) {
            (Some(false), _) | (_, Some(false)) => Value::Boolean(false),
            (Some(true), Some(true)) => Value::Boolean(true),
            _ => Value::Null,
        };
        give(out, value)
    })
}

/// Whether the first operand is among the others.
pub(crate) fn is_in(operands: Vec<Expr>) -> Result<Expr> {
    by_row(
        "IN",
        Type::Boolean,
        vec![index_of(operands)?],
        |row, out| give(out, Value::Boolean(row.integer(0) >= 0)),
    )
}

/// The place of the first operand among the others. If there is none it is -1, or null if an
/// operand is null.
pub(crate) fn index_of(operands: Vec<Expr>) -> Result<Expr> {
    let (span, mut kept) = (span_of(&operands), Vec::new());
    // Constants are sorted, so that a long list costs a row little.
    let (mut sorted, mut places) = (Vec::new(), Vec::new());
    for (place, operand) in (-1..).zip(comparable(operands, false, compared_type)?) {
        match operand.node {
            Node::Constant(column) if place >= 0 => sorted.push((column, place)),
            _ => {
                kept.push(operand);
                places.push(place);
            }
        }
    }
    sorted.sort_by(|a, b| order(a.0.value(0), b.0.value(0)));
    let has_null = sorted.iter().any(|it| it.0.value(0) == Value::Null);
    let index = by_row_with_nulls("IN", Type::Integer, kept, move |row, out| {
        let wanted = row.values[0];
        let at = sorted.partition_point(|it| order(it.0.value(0), wanted).is_lt());
        let constant = sorted.get(at).map(|it| (it.0.value(0), it.1));
        let others = row.values.iter().copied().zip(places.iter().copied());
        let equal = (others.skip(1).chain(constant)).filter(|it| order(it.0, wanted).is_eq());
        let value = match equal.map(|it| it.1).min() {
            Some(place) if wanted != Value::Null => Value::Integer(place),
            _ if has_null || row.values.contains(&Value::Null) => Value::Null,
            _ => Value::Integer(-1),
        };
        give(out, value)
    });
    Ok(index?.spanning(span))
}

pub(crate) fn null_if(operands: Vec<Expr>) -> Result<Expr> {
    let is_raw = operands[0].is_raw;
    let operands = comparable(operands, false, common_type)?;
    let kind = operands[0].kind;
    let mut result = by_row_with_nulls("nullif", kind, operands, |row, out| {
        let is_equal = order(row.values[0], row.values[1]).is_eq();
        give(out, if is_equal { Value::Null } else { row.values[0] })
    })?;
    result.is_raw = is_raw && kind.is_text();
    Ok(result)
}

/// The operand that is `wanted` in comparison with the others. Nulls are left out.
pub(crate) fn extreme(name: &str, wanted: Ordering, operands: Vec<Expr>) -> Result<Expr> {
    let operands = comparable(operands, true, common_type)?;
    by_row_with_nulls(name, operands[0].kind, operands, move |row, out| {
        let values = row.values.iter().copied().filter(|it| *it != Value::Null);
        let best = values.reduce(|best, it| if order(it, best) == wanted { it } else { best });
        give(out, best.unwrap_or(Value::Null))
    })
}

fn comparable(
    operands: Vec<Expr>,
    is_ordering: bool,
    type_of: fn(&[Expr]) -> Result<Type>,
) -> Result<Vec<Expr>> {
    let is_unknown = |it: &Expr| it.is_untyped() && it.constant().is_none();
    let is_digits = |it: &Expr| matches!(it.constant(), Some(Value::String(text)) if text.starts_with(|it: char| it.is_ascii_digit()));
    let kind = type_of(&operands)?;
    let mistake = match kind {
        Type::Pairs => Mistake::new(
            "pairs cannot be compared",
            "take one value, as in `headers ->> 'name'`",
        ),
        // As text, "10" would be less than "9".
        _ if is_ordering && (kind == Type::Json || operands.iter().all(is_unknown)) => {
            Mistake::new(
                "these have no type, so their order is not known",
                "give one a type, as in `CAST(price AS number)`",
            )
        }
        Type::String
            if is_ordering && operands.iter().any(is_unknown) && operands.iter().any(is_digits) =>
        {
            Mistake::new(
                "this would compare digits as text",
                "write a number without quotes, a time as `TIMESTAMP '...'`, or cast the other side to `text`",
            )
        }
        _ => return coerce_all(operands, kind),
    };
    Err(mistake.at(&span_of(&operands)))
}

/// For two values of one type. Null comes first, and text is ordered by its bytes.
#[inline]
fn order(a: Value<'_>, b: Value<'_>) -> Ordering {
    match (a, b) {
        (Value::Boolean(a), Value::Boolean(b)) => a.cmp(&b),
        (Value::Integer(a), Value::Integer(b)) | (Value::Timestamp(a), Value::Timestamp(b)) => {
            a.cmp(&b)
        }
        (Value::Number(a), Value::Number(b)) => order_numbers(a, b),
        (Value::Decimal(a), Value::Decimal(b)) => decimal::order(a, b),
        (Value::String(a), Value::String(b)) => a.cmp(b),
        (Value::Binary(a), Value::Binary(b)) => a.cmp(b),
        (Value::Json(a), Value::Json(b)) => json::canonical(a).cmp(&json::canonical(b)),
        _ => (a != Value::Null).cmp(&(b != Value::Null)),
    }
}

/// NaN equals itself, and is greater than any number.
#[inline(always)]
fn order_numbers(a: f64, b: f64) -> Ordering {
    (a.partial_cmp(&b)).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
}
