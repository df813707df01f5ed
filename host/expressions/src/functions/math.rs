//! Functions of numbers.

use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive};
use weir_core::records::Value;

use super::{Arguments, Function};
use crate::{
    arithmetic::{Arithmetic, finite_from, numeric_type},
    decimal::{self, MAX_DIGITS, give_decimal},
    error::Result,
    kernel::{OUT_OF_RANGE, RowResult, by_row, give},
    tree::Expr,
    types::Type,
};

pub(super) const FUNCTIONS: &[Function] = &[
    ("abs", abs),
    ("ceil", |it| round(it, 0, RoundingMode::Ceiling)),
    ("exp", |it| of_floats(it, 1, |x, _| x.exp())),
    ("floor", |it| round(it, 0, RoundingMode::Floor)),
    ("ln", |it| of_floats(it, 1, |x, _| x.ln())),
    ("log10", |it| of_floats(it, 1, |x, _| x.log10())),
    ("mod", |mut it| Arithmetic::Remainder.plan(it.any(2..=2)?)),
    ("power", |it| of_floats(it, 2, f64::powf)),
    ("round", |it| round(it, 1, RoundingMode::HalfUp)),
    ("sqrt", |it| of_floats(it, 1, |x, _| x.sqrt())),
    ("trunc", |it| round(it, 1, RoundingMode::Down)),
];

fn of_floats(
    mut arguments: Arguments<'_>,
    count: usize,
    compute: fn(f64, f64) -> f64,
) -> Result<Expr> {
    let operands = arguments.typed(&[Type::Number; 2][..count], 0)?;
    by_row(arguments.name, Type::Number, operands, move |row, out| {
        let (a, b) = (row.number(0), row.number(1));
        give(out, Value::Number(finite_from(compute(a, b), [a, b])?))
    })
}

/// Takes a number of any type, and then `optional` integers.
fn numeric(arguments: &mut Arguments<'_>, optional: usize) -> Result<(Type, Vec<Expr>)> {
    let kind = numeric_type(arguments.name, arguments.list.get(..1).unwrap_or_default())?;
    Ok((
        kind,
        arguments.typed(&[kind, Type::Integer][..=optional], optional)?,
    ))
}

fn abs(mut arguments: Arguments<'_>) -> Result<Expr> {
    let (kind, operands) = numeric(&mut arguments, 0)?;
    by_row(arguments.name, kind, operands, |row, out| {
        let value = match row.values[0] {
            Value::Integer(it) => Value::Integer(it.checked_abs().ok_or(OUT_OF_RANGE)?),
            Value::Number(it) => Value::Number(it.abs()),
            _ => Value::Decimal(row.text(0).trim_start_matches('-')),
        };
        give(out, value)
    })
}

fn round(mut arguments: Arguments<'_>, optional: usize, mode: RoundingMode) -> Result<Expr> {
    let (kind, operands) = numeric(&mut arguments, optional)?;
    by_row(arguments.name, kind, operands, move |row, out| {
        let places = row.integer(1);
        if places.unsigned_abs() > MAX_DIGITS as u64 {
            return Err("is given more than 1,000 places");
        }
        match row.values[0] {
            Value::Integer(it) if places >= 0 => give(out, Value::Integer(it)),
            Value::Integer(it) => {
                let rounded = BigDecimal::from(it).with_scale_round(places, mode);
                give(out, Value::Integer(rounded.to_i64().ok_or(OUT_OF_RANGE)?))
            }
            Value::Number(it) => give(out, Value::Number(round_float(it, places, mode)?)),
            _ => give_decimal(
                out,
                &decimal::parse(row.text(0))?.with_scale_round(places, mode),
            ),
        }
    })
}

/// Rounds the digits that the float is written with, so that 1.005 gives 1.01.
fn round_float(value: f64, places: i64, mode: RoundingMode) -> RowResult<f64> {
    Ok(match (places, mode) {
        _ if !value.is_finite() => value,
        (0, RoundingMode::Ceiling) => value.ceil(),
        (0, RoundingMode::Floor) => value.floor(),
        (0, RoundingMode::Down) => value.trunc(),
        (0, _) => value.round(),
        _ => {
            let rounded = decimal::parse(&value.to_string())?.with_scale_round(places, mode);
            let parsed = rounded.to_plain_string().parse().or(Err(OUT_OF_RANGE))?;
            finite_from(parsed, [value; 2])?
        }
    })
}
