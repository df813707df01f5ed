//! Exact arithmetic on decimals, which columns hold as text.

use std::cmp::Ordering;

use bigdecimal::{BigDecimal, RoundingMode};
use weir_core::records::{ColumnBuilder, Value};

use crate::kernel::{RowResult, give};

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
