//! Takes JSON and headers apart, and builds JSON. JSON's `null` is SQL's.

use std::collections::BTreeMap;

use bigdecimal::BigDecimal;
use serde_json::value::RawValue;
use weir_core::records::{ColumnBuilder, Value, write_json_object};
use weir_formats::each_member;

use super::{Arguments, Function};
use crate::{
    cast::{coerce, convert},
    decimal::MAX_DIGITS,
    error::Result,
    kernel::{Row, RowResult, by_row, by_row_with_nulls, call, give},
    tree::Expr,
    types::Type,
};

const NOT_JSON: &str = "is given JSON that it cannot read";
const NOT_AN_ARRAY: &str = "is given JSON that is not an array";

/// Deeper values are compared as they are written.
const MAX_COMPARED_DEPTH: usize = 32;

pub(super) const FUNCTIONS: &[Function] = &[
    ("json_array_length", |it| {
        of_json(it, Type::Integer, |json| {
            let items = items(json).ok_or(NOT_AN_ARRAY)?;
            Ok(Value::Integer(items.len() as i64))
        })
    }),
    ("json_build_array", build_array),
    ("json_build_object", build_object),
    ("json_typeof", |it| {
        of_json(it, Type::String, |json| Ok(Value::String(type_name(json))))
    }),
    ("to_json", |mut it| {
        by_row(
            it.name,
            Type::Json,
            writable(it.any(1..=1)?)?,
            |row, out| give_written(row, out, |json| row.values[0].write_json(json)),
        )
    }),
];

/// `->`: the operands are JSON, text that holds JSON, or pairs, and then a name or an index.
pub(crate) fn part(mut operands: Vec<Expr>) -> Result<Expr> {
    let (key, whole) = (operands.remove(1), operands.remove(0));
    let label = whole.label.clone();
    if whole.kind == Type::Pairs {
        let operands = vec![whole, coerce(key, Type::String)?];
        let header = Expr {
            label,
            ..by_row("->", Type::Binary, operands, header)?
        };
        return Ok(Expr {
            is_raw: true,
            ..convert(header, Type::String)?
        });
    }
    if !whole.kind.is_text() && whole.kind != Type::Null {
        let message = format!("this is {}, and has no parts", whole.kind);
        return Err(whole.mistake(message, "take parts of JSON or of headers"));
    }
    let key_kind = if key.kind.is_numeric() {
        Type::Integer
    } else {
        Type::String
    };
    let operands = vec![convert(whole, Type::Json)?, coerce(key, key_kind)?];
    let part = by_row("->", Type::Json, operands, |row, out| {
        let json = row.text(0).trim_ascii();
        let found = match row.values[1] {
            Value::String(name) if json.starts_with('{') => member(json, name).or(Err(NOT_JSON))?,
            Value::Integer(index) => items(json).and_then(|items| {
                let index = if index < 0 {
                    index + items.len() as i64
                } else {
                    index
                };
                Some(items.get(usize::try_from(index).ok()?)?.get())
            }),
            _ => None,
        };
        let found = found.filter(|it| *it != "null");
        give(out, found.map_or(Value::Null, Value::Json))
    });
    Ok(Expr {
        label,
        is_raw: true,
        ..part?
    })
}

/// `->>`.
pub(crate) fn part_as_text(operands: Vec<Expr>) -> Result<Expr> {
    Ok(Expr {
        is_raw: true,
        ..convert(part(operands)?, Type::String)?
    })
}

/// `item = ANY(array)`.
pub(crate) fn is_item(item: Expr, array: Expr) -> Result<Expr> {
    let operands = writable(vec![item, coerce(array, Type::Json)?])?;
    by_row("ANY", Type::Boolean, operands, |row, out| {
        let mut json = Vec::new();
        row.values[0].write_json(&mut json);
        let wanted = canonical(&String::from_utf8_lossy(&json));
        let items = items(row.text(1)).ok_or(NOT_AN_ARRAY)?;
        give(
            out,
            Value::Boolean(items.iter().any(|it| canonical(it.get()) == wanted)),
        )
    })
}

/// Fails a body that has a member of the body's own name, as many logs have a `message`.
pub(crate) fn unless_own_member(body: Expr) -> Result<Expr> {
    let (name, quoted) = (body.label.clone(), format!("\"{}\"", body.label));
    call(&body.label.clone(), body.kind, vec![body], move |call| {
        let bodies = &call.operands[0].column;
        for row in 0..call.rows {
            if let Value::String(text) | Value::Json(text) = bodies.value(row)
                && text.contains(&quoted)
                && text.trim_ascii().starts_with('{')
                && member(text.trim_ascii(), &name).is_ok_and(|it| it.is_some())
            {
                let cause = format!(
                    "could be the body or its member; write `{name}.{name}` for the member, or list \
                     `{name}` in `[fields]` for the body"
                );
                call.fail(row, &name, &cause);
            }
        }
        bodies.clone()
    })
}

fn header(row: &Row<'_>, out: &mut ColumnBuilder) -> RowResult {
    let found = match row.values[0] {
        Value::Pairs(pairs) => pairs.iter().find(|it| it.0 == row.text(1)),
        _ => None,
    };
    give(
        out,
        found.and_then(|it| it.1).map_or(Value::Null, Value::Binary),
    )
}

/// The last member of an object that has this name.
fn member<'a>(object: &'a str, name: &str) -> serde_json::Result<Option<&'a str>> {
    let mut found = None;
    each_member(object, |own, value| {
        if own == name {
            found = Some(value);
        }
    })?;
    Ok(found)
}

fn members(json: &str) -> Option<BTreeMap<String, &RawValue>> {
    serde_json::from_str(json).ok()
}

fn items(json: &str) -> Option<Vec<&RawValue>> {
    serde_json::from_str(json).ok()
}

fn type_name(json: &str) -> &'static str {
    match json.trim_ascii().bytes().next() {
        Some(b'{') => "object",
        Some(b'[') => "array",
        Some(b'"') => "string",
        Some(b't' | b'f') => "boolean",
        Some(b'n') => "null",
        _ => "number",
    }
}

/// Text that is the same for equal values, however they are spaced, ordered and spelt.
pub(crate) fn canonical(json: &str) -> String {
    canonical_within(json, MAX_COMPARED_DEPTH)
}

fn canonical_within(json: &str, depth: usize) -> String {
    let inner = |it: &RawValue| canonical_within(it.get(), depth - 1) + ",";
    let known = match type_name(json) {
        _ if depth == 0 => None,
        "object" => members(json).map(|all| {
            let all = all
                .into_iter()
                .map(|(name, it)| format!("{name:?}:{}", inner(it)));
            format!("{{{}}}", String::from_iter(all))
        }),
        "array" => {
            items(json).map(|all| format!("[{}]", String::from_iter(all.into_iter().map(inner))))
        }
        "string" => serde_json::from_str(json)
            .ok()
            .map(|it: String| format!("{it:?}")),
        // A huge exponent would overflow the library's scale.
        "number" if json.len() <= MAX_DIGITS && json.parse().is_ok_and(f64::is_normal) => json
            .parse()
            .ok()
            .map(|it: BigDecimal| it.normalized().to_scientific_notation()),
        "number" if json.parse() == Ok(0.0) => Some("0".to_owned()),
        _ => None,
    };
    known.unwrap_or_else(|| json.trim_ascii().to_owned())
}

fn of_json(
    mut arguments: Arguments<'_>,
    kind: Type,
    compute: fn(&str) -> RowResult<Value<'static>>,
) -> Result<Expr> {
    let operands = arguments.typed(&[Type::Json], 0)?;
    by_row(arguments.name, kind, operands, move |row, out| {
        give(out, compute(row.text(0))?)
    })
}

fn build_array(mut arguments: Arguments<'_>) -> Result<Expr> {
    let operands = writable(arguments.any(0..=usize::MAX)?)?;
    by_row_with_nulls(arguments.name, Type::Json, operands, |row, out| {
        give_written(row, out, |json| {
            json.push(b'[');
            for (index, value) in row.values.iter().enumerate() {
                json.extend((index > 0).then_some(b','));
                value.write_json(json);
            }
            json.push(b']');
        })
    })
}

fn build_object(mut arguments: Arguments<'_>) -> Result<Expr> {
    let operands = writable(arguments.any(0..=usize::MAX)?)?;
    for member in operands.chunks(2) {
        member[0].setting("a member's name")?;
        if let [name] = member {
            return Err(name.mistake("this member has no value", "follow each name with one"));
        }
    }
    by_row_with_nulls(arguments.name, Type::Json, operands, |row, out| {
        let members = (0..row.values.len()).step_by(2);
        let members = members.map(|at| (row.text(at), row.values[at + 1]));
        give_written(row, out, |json| write_json_object(members, json))
    })
}

/// Refuses an interval, which would be written as a bare count.
fn writable(operands: Vec<Expr>) -> Result<Vec<Expr>> {
    let check = |it: Expr| {
        if it.kind == Type::Interval {
            convert(it, Type::Json)
        } else {
            Ok(it)
        }
    };
    operands.into_iter().map(check).collect()
}

fn give_written(
    row: &Row<'_>,
    out: &mut ColumnBuilder,
    write: impl FnOnce(&mut Vec<u8>),
) -> RowResult {
    row.reserve(row.values.iter().map(|it| it.to_bytes().len()).sum())?;
    let mut json = Vec::new();
    write(&mut json);
    give(out, Value::Json(str::from_utf8(&json).or(Err(NOT_JSON))?))
}
