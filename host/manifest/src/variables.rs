//! `${NAME}` and `${NAME:-default}` in strings.

use std::ops::Range;

use toml::{Spanned, de::DeValue};

use crate::{Key, Problem, problem::Place};

type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The strings that had variables in them. Any variable may hold a secret.
#[derive(Default)]
pub(crate) struct Substitutions(Vec<Substitution>);

struct Substitution {
    span: Range<usize>,
    key: Key,
    /// Such as `${HOST}` or `${HOST}${PORT}`.
    variables: String,
    expanded: String,
}

impl Substitutions {
    /// Runs on parsed strings, so a variable's value can never add keys. `unset` may stand in for
    /// a variable that is not set and has no default.
    pub fn apply(
        &mut self,
        value: &mut Spanned<DeValue<'_>>,
        key: &Key,
        lookup: Lookup,
        unset: fn(&Key) -> Option<&'static str>,
    ) -> Result<(), Problem> {
        let span = value.span();
        match value.get_mut() {
            DeValue::String(text) if text.contains("${") => {
                let (expanded, names) = expand(text, lookup, unset(key))
                    .map_err(|(message, fix)| Problem::at(span.clone(), message).fix(fix))?;
                if !names.is_empty() {
                    self.0.push(Substitution {
                        span,
                        key: key.clone(),
                        variables: names.iter().map(|it| format!("${{{it}}}")).collect(),
                        expanded: expanded.clone(),
                    });
                }
                *text = expanded.into();
                Ok(())
            }
            DeValue::Array(items) => items
                .iter_mut()
                .try_for_each(|item| self.apply(item, key, lookup, unset)),
            DeValue::Table(table) => table.iter_mut().try_for_each(|(name, item)| {
                self.apply(item, &key.join(name.get_ref()), lookup, unset)
            }),
            _ => Ok(()),
        }
    }

    /// The variables in the string at `span`.
    pub fn at(&self, span: &Range<usize>) -> Option<&str> {
        let found = self.0.iter().find(|it| it.span == *span)?;
        Some(&found.variables)
    }

    /// Puts the variables' names where a problem quotes a string that they made.
    pub fn conceal(&self, mut problem: Problem) -> Problem {
        let is_within = |it: &&Substitution| match &problem.place {
            Place::Span(span) => span.contains(&it.span.start),
            Place::Key(key) | Place::Part(key, _) => it.key.0.first() == key.0.first(),
        };
        for it in self.0.iter().filter(is_within) {
            let name = format!("`{}`", it.variables);
            for quoted in [format!("`{}`", it.expanded), format!("{:?}", it.expanded)] {
                problem.message = problem.message.replace(&quoted, &name);
            }
        }
        problem
    }
}

/// Also gives the names of the variables that were set.
fn expand(
    text: &str,
    lookup: Lookup,
    unset: Option<&str>,
) -> Result<(String, Vec<String>), (String, String)> {
    let (mut expanded, mut names) = (String::new(), Vec::new());
    let mut lookup = |name: &str| lookup(name).inspect(|_| names.push(name.to_owned()));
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
    Ok((expanded + rest, names))
}
