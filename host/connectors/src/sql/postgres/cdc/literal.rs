//! Converts the text of an array or a record to JSON, as PostgreSQL's `to_json` does.

use std::borrow::Cow;

use weir_core::records::Value;

use super::shape::Shape;
use crate::sql::column::ColumnKind;

/// PostgreSQL's own limit.
const MAX_DIMENSIONS: usize = 6;

/// `None` if `text` does not have this shape.
pub(super) fn write_json(shape: &Shape, text: &str, out: &mut Vec<u8>) -> Option<()> {
    use ColumnKind::{Boolean, Decimal, Instant, Integer, Json, Local, Number};
    let is_finite = || text.ends_with(|it: char| it.is_ascii_digit());
    match shape {
        Shape::Array(element, delimiter) => {
            // Bounds come first if they do not start at 1, as in `[0:1]={5,6}`.
            let mut rest = &text[text.find('{')?..];
            write_array(
                element,
                char::from(*delimiter),
                &mut rest,
                MAX_DIMENSIONS,
                out,
            )?;
        }
        Shape::Record(members) => write_record(members, text, out)?,
        Shape::Plain(Boolean) => Value::Boolean(text == "t").write_json(out),
        Shape::Plain(Integer | Number | Decimal) if is_finite() => out.extend(text.bytes()),
        Shape::Plain(Json) => out.extend(text.bytes()),
        Shape::Plain(Local | Instant) => {
            Value::String(&text.replacen(' ', "T", 1).replace("+00", "+00:00")).write_json(out);
        }
        _ => Value::String(text).write_json(out),
    }
    Some(())
}

fn write_array(
    element: &Shape,
    delimiter: char,
    rest: &mut &str,
    dimensions: usize,
    out: &mut Vec<u8>,
) -> Option<()> {
    *rest = rest.strip_prefix('{')?;
    out.push(b'[');
    while !rest.starts_with('}') {
        if rest.starts_with('{') {
            write_array(element, delimiter, rest, dimensions.checked_sub(1)?, out)?;
        } else {
            match item(rest, [delimiter, '}'])? {
                Cow::Borrowed("NULL") => out.extend(b"null"),
                text => write_json(element, &text, out)?,
            }
        }
        match rest.strip_prefix(delimiter) {
            Some(next) => *rest = next,
            None => break,
        }
        out.push(b',');
    }
    *rest = rest.strip_prefix('}')?;
    out.push(b']');
    Some(())
}

fn write_record(members: &[(String, Shape)], text: &str, out: &mut Vec<u8>) -> Option<()> {
    let mut rest = text.strip_prefix('(')?;
    out.push(b'{');
    for (at, (name, shape)) in members.iter().enumerate() {
        if at > 0 {
            rest = rest.strip_prefix(',')?;
            out.push(b',');
        }
        Value::String(name).write_json(out);
        out.push(b':');
        match item(&mut rest, [',', ')'])? {
            Cow::Borrowed("") => out.extend(b"null"),
            text => write_json(shape, &text, out)?,
        }
    }
    out.push(b'}');
    (rest == ")").then_some(())
}

/// Takes the text up to one of `ends`. It is borrowed only if it had no quotes, and so may mean null.
fn item<'a>(rest: &mut &'a str, ends: [char; 2]) -> Option<Cow<'a, str>> {
    let Some(quoted) = rest.strip_prefix('"') else {
        let (text, next) = rest.split_at(rest.find(ends)?);
        *rest = next;
        return Some(Cow::Borrowed(text));
    };
    let (mut text, mut chars) = (String::new(), quoted.chars());
    loop {
        match chars.next()? {
            '"' if !chars.as_str().starts_with('"') => break,
            '"' | '\\' => text.push(chars.next()?),
            other => text.push(other),
        }
    }
    *rest = chars.as_str();
    Some(Cow::Owned(text))
}
