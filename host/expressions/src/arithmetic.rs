//! `+`, `-`, `*`, `/` and `%`.

use arrow_array::{
    ArrowPrimitiveType, PrimitiveArray,
    types::{Float64Type, Int64Type},
};
use bigdecimal::Zero;
use weir_core::records::{Column, Value};

use crate::{
    cast::{coerce, coerce_all},
    decimal::{self, Short, give_decimal},
    error::{Mistake, Result},
    kernel::{Call, OUT_OF_RANGE, RowResult, by_row, call, pairs},
    tree::{Expr, span_of},
    types::{Type, common_type},
};

const BY_ZERO: &str = "divides by zero";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Arithmetic {
    pub fn plan(self, operands: Vec<Expr>) -> Result<Expr> {
        let is_time = |it: &Expr| matches!(it.kind, Type::Timestamp | Type::Interval);
        if operands.iter().any(is_time) {
            return self.on_times(operands);
        }
        let kind = numeric_type(self.symbol(), &operands)?;
        let operands = coerce_all(operands, kind)?;
        match kind {
            Type::Integer => self.on_integers(kind, operands),
            Type::Number => call(self.symbol(), kind, operands, move |call| {
                Column::numbers(self.each::<Float64Type>(call, Self::numbers))
            }),
            _ => self.on_decimals(operands),
        }
    }

    fn symbol(self) -> &'static str {
        ["+", "-", "*", "/", "%"][self as usize]
    }

    fn on_times(self, operands: Vec<Expr>) -> Result<Expr> {
        use Type::{Integer, Interval, Null, Timestamp};
        let assumed = match self {
            Self::Add | Self::Subtract => Timestamp,
            _ => Integer,
        };
        let kind_of = |it: &Expr| match it.is_untyped() || it.kind == Null {
            true => assumed,
            false => it.kind,
        };
        let kinds = [kind_of(&operands[0]), kind_of(&operands[1])];
        let kind = match (self, kinds) {
            (Self::Add | Self::Subtract, [Timestamp, Interval])
            | (Self::Add, [Interval, Timestamp]) => Timestamp,
            (Self::Subtract, [Timestamp, Timestamp])
            | (Self::Add | Self::Subtract, [Interval, Interval])
            | (Self::Multiply | Self::Divide, [Interval, Integer])
            | (Self::Multiply, [Integer, Interval]) => Interval,
            (_, [a, b]) => {
                let message = format!("there is no {a} {} {b}", self.symbol());
                let fix = "to move a time, write as in `at + INTERVAL '5 minutes'`";
                return Err(Mistake::new(message, fix).at(&span_of(&operands)));
            }
        };
        let operands = operands.into_iter().zip(kinds);
        let operands = operands.map(|(it, kind)| coerce(it, kind));
        self.on_integers(kind, operands.collect::<Result<_>>()?)
    }

    fn on_integers(self, kind: Type, operands: Vec<Expr>) -> Result<Expr> {
        call(self.symbol(), kind, operands, move |call| {
            let values = self.each::<Int64Type>(call, Self::integers);
            match kind {
                Type::Timestamp => Column::timestamps(values),
                _ => Column::integers(values),
            }
        })
    }

    fn on_decimals(self, operands: Vec<Expr>) -> Result<Expr> {
        by_row(self.symbol(), Type::Decimal, operands, move |row, out| {
            if let Some(result) = self.on_short_decimals(row.text(0), row.text(1)) {
                return result.give(out);
            }
            let (a, b) = (decimal::parse(row.text(0))?, decimal::parse(row.text(1))?);
            let scales = [&a, &b].map(|it| it.fractional_digit_count());
            // The library drops places where an operand is 0 or 1.
            let result = match self {
                Self::Add => (a + b).with_scale(scales[0].max(scales[1])),
                Self::Subtract => (a - b).with_scale(scales[0].max(scales[1])),
                Self::Multiply => (a * b).with_scale(scales[0] + scales[1]),
                _ if b.is_zero() => return Err(BY_ZERO),
                Self::Divide => decimal::divide(&a, &b),
                Self::Remainder => a % b,
            };
            give_decimal(out, &result)
        })
    }

    /// The same result as for any decimals, many times sooner.
    fn on_short_decimals(self, a: &str, b: &str) -> Option<Short> {
        let (a, b) = (Short::parse(a)?, Short::parse(b)?);
        let scale = a.scale.max(b.scale);
        let (units, scale) = match self {
            Self::Add => (a.units_at(scale)?.checked_add(b.units_at(scale)?)?, scale),
            Self::Subtract => (a.units_at(scale)?.checked_sub(b.units_at(scale)?)?, scale),
            Self::Multiply => (a.units.checked_mul(b.units)?, a.scale + b.scale),
            Self::Divide | Self::Remainder => return None,
        };
        Some(Short { units, scale })
    }

    #[inline(always)]
    fn each<T: ArrowPrimitiveType>(
        self,
        call: &mut Call<'_>,
        compute: impl Fn(Self, T::Native, T::Native) -> RowResult<T::Native>,
    ) -> PrimitiveArray<T> {
        let (pair, nulls) = (pairs::<T>(call.operands), call.nulls());
        let values = (0..call.rows).map(|row| {
            let (a, b) = pair(row);
            compute(self, a, b).unwrap_or_else(|cause| {
                if nulls.as_ref().is_none_or(|it| it.is_valid(row)) {
                    call.fail(row, self.symbol(), cause);
                }
                a
            })
        });
        PrimitiveArray::new(Vec::from_iter(values).into(), nulls)
    }

    #[inline(always)]
    fn integers(self, a: i64, b: i64) -> RowResult<i64> {
        match self {
            Self::Add => a.checked_add(b),
            Self::Subtract => a.checked_sub(b),
            Self::Multiply => a.checked_mul(b),
            _ if b == 0 => return Err(BY_ZERO),
            Self::Divide => a.checked_div(b),
            Self::Remainder => Some(a.wrapping_rem(b)),
        }
        .ok_or(OUT_OF_RANGE)
    }

    #[inline(always)]
    fn numbers(self, a: f64, b: f64) -> RowResult<f64> {
        let result = match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            _ if b == 0.0 && !a.is_nan() => return Err(BY_ZERO),
            Self::Divide => a / b,
            Self::Remainder => a % b,
        };
        finite_from(result, [a, b])
    }
}

/// Fails a result that is infinite or not a number, unless an argument already was.
#[inline(always)]
pub(crate) fn finite_from(result: f64, arguments: [f64; 2]) -> RowResult<f64> {
    let is_fine = result.is_finite() || arguments.iter().any(|it| !it.is_finite());
    is_fine.then_some(result).ok_or(OUT_OF_RANGE)
}

pub(crate) fn negate(operand: Expr) -> Result<Expr> {
    let minus_one = Expr::literal(Type::Integer, Value::Integer(-1));
    Arithmetic::Multiply.plan(vec![operand, minus_one])
}

/// The type in which `name` computes. Untyped values alone are exact decimals.
pub(crate) fn numeric_type(name: &str, operands: &[Expr]) -> Result<Type> {
    let is_unfit = |it: &&Expr| !(it.kind.is_numeric() || it.is_untyped() || it.kind == Type::Null);
    if let Some(unfit) = operands.iter().find(is_unfit) {
        return Err(unfit.mistake(
            format!("`{name}` takes numbers, and this is {}", unfit.kind),
            "convert it with `CAST(... AS number)`; to join text, use `||`",
        ));
    }
    let common = common_type(operands)?;
    Ok(if common.is_numeric() {
        common
    } else {
        Type::Decimal
    })
}
