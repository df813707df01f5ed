//! Functions of text. Places and lengths count characters, from 1.

use std::{borrow::Cow, collections::HashSet};

use sha2::{Digest, Sha256};
use weir_core::records::{ColumnBuilder, Value};

use super::{Arguments, Function};
use crate::{
    cast::convert,
    error::Result,
    kernel::{Row, RowResult, by_row, by_row_with_nulls, give},
    tree::Expr,
    types::Type::{self, Binary, Boolean, Integer, String as Text},
};

pub(super) const FUNCTIONS: &[Function] = &[
    ("btrim", |it| {
        to_text(it, &[Text, Text], 1, |row| trim(row, true, true))
    }),
    ("concat", |it| join(it, false)),
    ("concat_ws", |it| join(it, true)),
    ("contains", |it| test(it, |text, part| text.contains(part))),
    ("ends_with", |it| {
        test(it, |text, part| text.ends_with(part))
    }),
    ("left", |it| to_text(it, &[Text, Integer], 0, left)),
    ("length", |it| {
        to_integer(it, &[Text], |row| row.text(0).chars().count())
    }),
    ("lower", |it| {
        to_text(it, &[Text], 0, |row| Ok(row.text(0).to_lowercase().into()))
    }),
    ("lpad", |it| {
        to_text(it, &[Text, Integer, Text], 1, |row| pad(row, true))
    }),
    ("ltrim", |it| {
        to_text(it, &[Text, Text], 1, |row| trim(row, true, false))
    }),
    ("octet_length", |it| {
        to_integer(it, &[Binary], |row| row.values[0].to_bytes().len())
    }),
    ("replace", |it| to_text(it, &[Text; 3], 0, replace)),
    ("right", |it| to_text(it, &[Text, Integer], 0, right)),
    ("rpad", |it| {
        to_text(it, &[Text, Integer, Text], 1, |row| pad(row, false))
    }),
    ("rtrim", |it| {
        to_text(it, &[Text, Text], 1, |row| trim(row, false, true))
    }),
    ("sha256", |it| to_text(it, &[Binary], 0, sha256)),
    ("split_part", |it| {
        to_text(it, &[Text, Text, Integer], 0, split_part)
    }),
    ("starts_with", |it| {
        test(it, |text, part| text.starts_with(part))
    }),
    ("strpos", |it| to_integer(it, &[Text, Text], position)),
    ("substr", |it| {
        to_text(it, &[Text, Integer, Integer], 1, substring)
    }),
    ("upper", |it| {
        to_text(it, &[Text], 0, |row| Ok(row.text(0).to_uppercase().into()))
    }),
];

type TextResult<'a> = RowResult<Cow<'a, str>>;

fn to_text(
    mut arguments: Arguments<'_>,
    kinds: &[Type],
    optional: usize,
    compute: for<'a> fn(&'a Row<'a>) -> TextResult<'a>,
) -> Result<Expr> {
    let operands = arguments.typed(kinds, optional)?;
    by_row(arguments.name, Text, operands, move |row, out| {
        give(out, Value::String(&compute(row)?))
    })
}

fn to_integer(
    mut arguments: Arguments<'_>,
    kinds: &[Type],
    compute: fn(&Row<'_>) -> usize,
) -> Result<Expr> {
    let operands = arguments.typed(kinds, 0)?;
    by_row(arguments.name, Integer, operands, move |row, out| {
        give(out, Value::Integer(compute(row) as i64))
    })
}

fn test(mut arguments: Arguments<'_>, holds: fn(&str, &str) -> bool) -> Result<Expr> {
    let operands = arguments.typed(&[Text, Text], 0)?;
    by_row(arguments.name, Boolean, operands, move |row, out| {
        give(out, Value::Boolean(holds(row.text(0), row.text(1))))
    })
}

/// The operator `||`.
pub(crate) fn concatenate(operands: Vec<Expr>) -> Result<Expr> {
    by_row("||", Text, as_texts(operands)?, |row, out| {
        give_joined(row, 0, "", out)
    })
}

/// Unlike `||`, it leaves out nulls.
fn join(mut arguments: Arguments<'_>, has_separator: bool) -> Result<Expr> {
    let operands = as_texts(arguments.any(1..=usize::MAX)?)?;
    by_row_with_nulls(arguments.name, Text, operands, move |row, out| {
        match row.values[0] {
            _ if !has_separator => give_joined(row, 0, "", out),
            Value::Null => give(out, Value::Null),
            _ => give_joined(row, 1, row.text(0), out),
        }
    })
}

fn as_texts(operands: Vec<Expr>) -> Result<Vec<Expr>> {
    operands.into_iter().map(|it| convert(it, Text)).collect()
}

fn give_joined(row: &Row<'_>, first: usize, separator: &str, out: &mut ColumnBuilder) -> RowResult {
    let given = (first..row.values.len()).filter(|&at| row.values[at] != Value::Null);
    let parts = Vec::from_iter(given.map(|at| row.text(at)));
    row.reserve(parts.iter().map(|it| it.len() + separator.len()).sum())?;
    give(out, Value::String(&parts.join(separator)))
}

/// Splits `text` after `count` characters, or with a negative count before its last ones.
fn split(text: &str, count: i64) -> (&str, &str) {
    let mut starts = text.char_indices().map(|it| it.0);
    let steps = count.unsigned_abs() as usize;
    text.split_at(match count {
        0.. => starts.nth(steps).unwrap_or(text.len()),
        _ => starts.nth_back(steps - 1).unwrap_or(0),
    })
}

fn left<'a>(row: &'a Row<'a>) -> TextResult<'a> {
    Ok(split(row.text(0), row.integer(1)).0.into())
}

fn right<'a>(row: &'a Row<'a>) -> TextResult<'a> {
    Ok(match row.integer(1) {
        0 => "".into(),
        count => split(row.text(0), count.saturating_neg()).1.into(),
    })
}

fn substring<'a>(row: &'a Row<'a>) -> TextResult<'a> {
    let (start, count) = (row.integer(1), row.integer(2));
    let rest = split(row.text(0), start.max(1) - 1).1;
    match row.values.len() {
        2 => Ok(rest.into()),
        _ if count < 0 => Err("is given a negative length"),
        // Places before the first count towards the length.
        _ => Ok(split(rest, count.saturating_add(start.min(1)).max(1) - 1)
            .0
            .into()),
    }
}

fn trim<'a>(row: &'a Row<'a>, start: bool, end: bool) -> TextResult<'a> {
    let listed: Option<HashSet<char>> =
        (row.values.len() > 1).then(|| row.text(1).chars().collect());
    let is_trimmed = |it: char| listed.as_ref().map_or(it == ' ', |all| all.contains(&it));
    let text = row.text(0).trim_start_matches(|it| start && is_trimmed(it));
    Ok(text.trim_end_matches(|it| end && is_trimmed(it)).into())
}

fn pad<'a>(row: &'a Row<'a>, is_left: bool) -> TextResult<'a> {
    let length = row.integer(1).max(0);
    let (text, fill) = (
        split(row.text(0), length).0,
        if row.values.len() > 2 {
            row.text(2)
        } else {
            " "
        },
    );
    let missing = length as usize - text.chars().count();
    row.reserve(missing)?;
    let padding = String::from_iter(fill.chars().cycle().take(missing));
    Ok(if is_left {
        padding + text
    } else {
        text.to_owned() + &padding
    }
    .into())
}

fn replace<'a>(row: &'a Row<'a>) -> TextResult<'a> {
    let (text, old, new) = (row.text(0), row.text(1), row.text(2));
    if old.is_empty() {
        return Ok(text.into());
    }
    row.reserve(text.matches(old).count().saturating_mul(new.len()))?;
    Ok(text.replace(old, new).into())
}

fn split_part<'a>(row: &'a Row<'a>) -> TextResult<'a> {
    let (text, separator, number) = (row.text(0), row.text(1), row.integer(2));
    let skipped = (number.unsigned_abs() as usize)
        .checked_sub(1)
        .ok_or("counts parts from 1")?;
    let part = match number {
        _ if separator.is_empty() => Some(text).filter(|_| skipped == 0),
        1.. => text.split(separator).nth(skipped),
        _ => Vec::from_iter(text.split(separator))
            .into_iter()
            .nth_back(skipped),
    };
    Ok(part.unwrap_or_default().into())
}

fn position(row: &Row<'_>) -> usize {
    let before = row.text(0).split_once(row.text(1));
    before.map_or(0, |it| it.0.chars().count() + 1)
}

fn sha256<'a>(row: &'a Row<'a>) -> TextResult<'a> {
    Ok(format!("{:x}", Sha256::digest(row.values[0].to_bytes())).into())
}
