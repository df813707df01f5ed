//! `${NAME}` and `${NAME:-default}` in strings.

use toml::{Spanned, de::DeValue};

use crate::{Key, Problem};

type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Runs on parsed strings, so a variable's value can never add keys. `unset` may stand in for a
/// variable that is not set and has no default.
pub(crate) fn substitute(
    value: &mut Spanned<DeValue<'_>>,
    key: &Key,
    lookup: Lookup,
    unset: fn(&Key) -> Option<&'static str>,
) -> Result<(), Problem> {
    let span = value.span();
    match value.get_mut() {
        DeValue::String(text) if text.contains("${") => {
            let expanded = expand(text, lookup, unset(key))
                .map_err(|(message, fix)| Problem::at(span, message).fix(fix))?;
            *text = expanded.into();
            Ok(())
        }
        DeValue::Array(items) => items
            .iter_mut()
            .try_for_each(|item| substitute(item, key, lookup, unset)),
        DeValue::Table(table) => table.iter_mut().try_for_each(|(name, item)| {
            substitute(item, &key.join(name.get_ref()), lookup, unset)
        }),
        _ => Ok(()),
    }
}

fn expand(text: &str, lookup: Lookup, unset: Option<&str>) -> Result<String, (String, String)> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let Some((reference, after)) = after.split_once('}') else {
            return Err((
                "`${` is never closed".to_owned(),
                "add `}`, or write `$${` for the characters themselves".to_owned(),
            ));
        };
        let value = match reference.split_once(":-") {
            Some((name, default)) => lookup(name)
                .filter(|value| !value.is_empty())
                .unwrap_or_else(|| default.to_owned()),
            None => lookup(reference)
                .or(unset.map(str::to_owned))
                .ok_or_else(|| {
                    (
                        format!("the variable `{reference}` is not set"),
                        format!("set it, or give a default: `${{{reference}:-value}}`"),
                    )
                })?,
        };
        expanded.extend([before, &value]);
        rest = after;
    }
    Ok(expanded + rest)
}
