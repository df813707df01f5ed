//! `CASE`, `NOT`, `IS`, and the functions that choose one of their arguments.

use std::cmp::Ordering;

use weir_core::records::Value;

use super::Function;
use crate::{
    cast::{coerce, coerce_all},
    compare::{extreme, index_of, null_if},
    error::Result,
    kernel::{by_row, by_row_with_nulls, give},
    tree::{Expr, Node},
    types::{Type, common_type},
};

pub(super) const FUNCTIONS: &[Function] = &[
    ("coalesce", |mut it| {
        one_of(it.name, it.any(1..=usize::MAX)?, Node::Coalesce)
    }),
    ("greatest", |mut it| {
        extreme(it.name, Ordering::Greater, it.any(1..=usize::MAX)?)
    }),
    ("least", |mut it| {
        extreme(it.name, Ordering::Less, it.any(1..=usize::MAX)?)
    }),
    ("nullif", |mut it| null_if(it.any(2..=2)?)),
];

/// With `has_operand`, the first of `tests` is compared with the others. The last of `results` is
/// for `ELSE`.
pub(crate) fn case(has_operand: bool, tests: Vec<Expr>, results: Vec<Expr>) -> Result<Expr> {
    if has_operand {
        let index = Box::new(index_of(tests)?);
        return one_of("CASE", results, |it| Node::Switch(index, it));
    }
    let conditions = coerce_all(tests, Type::Boolean)?;
    one_of("CASE", results, |it| Node::Case(conditions, it))
}

pub(crate) fn not(operand: Expr) -> Result<Expr> {
    let operands = vec![coerce(operand, Type::Boolean)?];
    by_row("NOT", Type::Boolean, operands, |row, out| {
        give(out, Value::Boolean(row.values[0] == Value::Boolean(false)))
    })
}

/// `IS TRUE` and `IS FALSE`, or with `None` `IS NULL`.
pub(crate) fn is(operand: Expr, wanted: Option<bool>) -> Result<Expr> {
    let kind = wanted.map_or(operand.kind, |_| Type::Boolean);
    by_row_with_nulls(
        "IS",
        Type::Boolean,
        vec![coerce(operand, kind)?],
        move |row, out| {
            give(
                out,
                Value::Boolean(row.values[0] == wanted.map_or(Value::Null, Value::Boolean)),
            )
        },
    )
}

/// A choice between untyped texts is untyped too, so that `coalesce(size, '0') > 9` compares numbers.
fn one_of(name: &str, results: Vec<Expr>, node: impl FnOnce(Vec<Expr>) -> Node) -> Result<Expr> {
    let kind = common_type(&results)?;
    let is_untyped = results
        .iter()
        .all(|it| it.is_untyped() || it.kind == Type::Null)
        && results.iter().any(|it| it.constant().is_none());
    Ok(Expr {
        is_raw: is_untyped && (kind == Type::String || results.iter().any(|it| it.is_raw)),
        ..Expr::new(name, kind, node(coerce_all(results, kind)?))
    })
}
