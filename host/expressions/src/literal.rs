//! The values that are written in an expression.

use jiff::{Span, SpanRelativeTo};
use sqlparser::ast;
use weir_core::records::{Value, is_decimal};

use crate::{
    error::{Mistake, Result},
    tree::Expr,
    types::Type,
};

pub(crate) fn value(value: &ast::Value) -> Result<Expr> {
    match value {
        ast::Value::Null => Ok(Expr::null()),
        ast::Value::Boolean(flag) => Ok(Expr::literal(Type::Boolean, Value::Boolean(*flag))),
        ast::Value::Number(digits, false) => number(digits),
        ast::Value::SingleQuotedString(it) | ast::Value::EscapedStringLiteral(it) => Ok(text(it)),
        _ => Err(Mistake::new(
            "this kind of literal is not supported",
            "write a number, or text in single quotes",
        )),
    }
}

pub(crate) fn text(text: &str) -> Expr {
    Expr {
        is_raw: true,
        ..Expr::literal(Type::String, Value::String(text))
    }
}

/// Digits with a point, or too many for an integer, are a decimal. An exponent makes a float.
pub(crate) fn number(digits: &str) -> Result<Expr> {
    let digits = digits.trim_end_matches('.').replace('_', "");
    if let Ok(integer) = digits.parse() {
        return Ok(Expr::literal(Type::Integer, Value::Integer(integer)));
    }
    let zero = if digits.starts_with('.') { "0" } else { "" };
    let digits = format!("{zero}{}", digits.replace("-.", "-0."));
    if is_decimal(&digits) {
        return Ok(Expr::literal(Type::Decimal, Value::Decimal(&digits)));
    }
    let number = digits.parse().ok().filter(|it: &f64| it.is_finite());
    let number = number.ok_or_else(|| Mistake::new("this is too large", "use at most 1e308"))?;
    Ok(Expr::literal(Type::Number, Value::Number(number)))
}

/// `text` is as in "1 day 2 hours". A day has 24 hours.
pub(crate) fn interval(text: &str) -> Result<Expr> {
    let span = text.trim().to_lowercase().parse::<Span>().ok();
    let duration = span.and_then(|it| it.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    let micros = duration.and_then(|it| it.as_micros().try_into().ok());
    let fix = "write it as in `INTERVAL '5 minutes'`, in units from microseconds to weeks";
    let micros =
        micros.ok_or_else(|| Mistake::new("this is not an interval of fixed length", fix))?;
    Ok(Expr::literal(Type::Interval, Value::Integer(micros)))
}
