//! Exact arithmetic on decimals, which columns hold as text.

use std::cmp::Ordering;

use bigdecimal::{BigDecimal, RoundingMode};
use weir_core::records::{ColumnBuilder, Value};

use crate::kernel::{OUT_OF_RANGE, RowResult, give};

/// The work grows with the square of the digits.
pub(crate) const MAX_DIGITS: usize = 1000;
const TOO_MANY_DIGITS: &str = "meets a decimal of more than 1,000 digits";

const QUOTIENT_DIGITS: i64 = 20;

pub(crate) fn parse(text: &str) -> RowResult<BigDecimal> {
    let short = (text.len() <= MAX_DIGITS).then_some(text);
    short.and_then(|it| it.parse().ok()).ok_or(TOO_MANY_DIGITS)
}

pub(crate) fn give_decimal(out: &mut ColumnBuilder, value: &BigDecimal) -> RowResult {
    // Zero with a negative scale would be written as "000".
    let text = (value.with_scale(value.fractional_digit_count().max(0))).to_plain_string();
    match text.len() <= MAX_DIGITS {
        true => give(out, Value::Decimal(&text)),
        false => Err(TOO_MANY_DIGITS),
    }
}

/// Rounds to at least 20 significant digits and 20 places. `divisor` must not be zero.
pub(crate) fn divide(dividend: &BigDecimal, divisor: &BigDecimal) -> BigDecimal {
    let leading_zeros = (divisor.order_of_magnitude() - dividend.order_of_magnitude()).max(0);
    let scale = (QUOTIENT_DIGITS + leading_zeros).max(dividend.fractional_digit_count());
    let (divisor, shift) = divisor.as_bigint_and_exponent();
    let (dividend, _) = (dividend.with_scale(scale + 1 + shift)).into_bigint_and_exponent();
    let quotient = BigDecimal::new(dividend / divisor, scale + 1);
    (quotient.with_scale_round(scale, RoundingMode::HalfUp)).normalized()
}

/// Compares two decimals of any length by value.
pub(crate) fn order(a: &str, b: &str) -> Ordering {
    fn split(text: &str) -> (bool, (usize, &str, &str)) {
        let unsigned = text.trim_start_matches('-');
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let (whole, fraction) = (
            whole.trim_start_matches('0'),
            fraction.trim_end_matches('0'),
        );
        let is_negative = text.starts_with('-') && whole.len() + fraction.len() > 0;
        (is_negative, (whole.len(), whole, fraction))
    }
    match (split(a), split(b)) {
        ((true, a), (true, b)) => b.cmp(&a),
        ((false, a), (false, b)) => a.cmp(&b),
        ((a, _), (b, _)) => b.cmp(&a),
    }
}

/// A decimal of few digits: `units` divided by 10 to the power of `scale`.
#[derive(Clone, Copy)]
pub(crate) struct Short {
    pub units: i64,
    pub scale: u32,
}

impl Short {
    const MAX_BYTES: usize = 18;

    pub fn parse(text: &str) -> Option<Self> {
        let short = Some(text).filter(|it| it.len() <= Self::MAX_BYTES)?;
        let digits = short.bytes().filter(u8::is_ascii_digit);
        let units = digits.fold(0, |all, it| all * 10 + i64::from(it - b'0'));
        Some(Self {
            units: if text.starts_with('-') { -units } else { units },
            scale: text.bytes().rev().position(|it| it == b'.').unwrap_or(0) as u32,
        })
    }

    pub fn units_at(self, scale: u32) -> Option<i64> {
        self.units
            .checked_mul(10_i64.checked_pow(scale - self.scale)?)
    }

    /// For the result of one operation on two that were parsed.
    pub fn give(self, out: &mut ColumnBuilder) -> RowResult {
        let mut buffer = [b'.'; 3 * Self::MAX_BYTES];
        let (mut start, mut rest, mut digits) = (buffer.len(), self.units.unsigned_abs(), 0);
        while rest > 0 || digits <= self.scale {
            start -= if digits == self.scale && digits > 0 {
                2
            } else {
                1
            };
            buffer[start] = b'0' + (rest % 10) as u8;
            (rest, digits) = (rest / 10, digits + 1);
        }
        buffer[start - 1] = b'-';
        let text = &buffer[start - usize::from(self.units < 0)..];
        give(
            out,
            Value::Decimal(str::from_utf8(text).or(Err(OUT_OF_RANGE))?),
        )
    }
}
