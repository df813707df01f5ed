//! The functions, by name.

pub(crate) mod conditional;
pub(crate) mod json;
mod math;
mod pattern;
pub(crate) mod text;
pub(crate) mod time;

use std::ops::RangeInclusive;

pub(crate) use pattern::Patterns;
use weir_manifest::suggest;

use crate::{
    cast::coerce_argument,
    error::{Mistake, Result},
    tree::{Expr, span_of},
    types::Type,
};

type Function = (&'static str, fn(Arguments<'_>) -> Result<Expr>);

/// Other names that SQL has for a function.
const SYNONYMS: [(&str, &str); 4] = [
    ("ceiling", "ceil"),
    ("char_length", "length"),
    ("character_length", "length"),
    ("ifnull", "coalesce"),
];

pub(crate) struct Arguments<'a> {
    name: &'static str,
    list: Vec<Expr>,
    patterns: &'a mut Patterns,
}

pub(crate) fn all() -> impl Iterator<Item = &'static Function> {
    let groups = [
        conditional::FUNCTIONS,
        json::FUNCTIONS,
        math::FUNCTIONS,
        pattern::FUNCTIONS,
        text::FUNCTIONS,
        time::FUNCTIONS,
    ];
    groups.into_iter().flatten()
}

pub(crate) fn plan(name: &str, list: Vec<Expr>, patterns: &mut Patterns) -> Result<Expr> {
    let name = SYNONYMS
        .iter()
        .find(|it| it.0 == name)
        .map_or(name, |it| it.1);
    let Some(&(name, plan)) = all().find(|it| it.0 == name) else {
        let fix = suggest(name, all().map(|it| it.0));
        return Err(Mistake::new(format!("there is no function `{name}`"), fix));
    };
    let span = span_of(&list);
    Ok(plan(Arguments {
        name,
        list,
        patterns,
    })?
    .spanning(span))
}

impl Arguments<'_> {
    /// Takes the arguments as they are.
    fn any(&mut self, count: RangeInclusive<usize>) -> Result<Vec<Expr>> {
        if count.contains(&self.list.len()) {
            return Ok(std::mem::take(&mut self.list));
        }
        let fix = match count.into_inner() {
            (least, usize::MAX) => format!("give it at least {least}"),
            (least, most) if least == most => format!("give it {least}"),
            (least, most) => format!("give it {least} to {most}"),
        };
        let message = format!("`{}` has the wrong number of arguments", self.name);
        Err(Mistake::new(message, fix))
    }

    /// Takes the arguments as `kinds`, of which the last `optional` may be left out.
    fn typed(&mut self, kinds: &[Type], optional: usize) -> Result<Vec<Expr>> {
        let given = self.any(kinds.len() - optional..=kinds.len())?;
        let given = given.into_iter().zip(kinds);
        given.map(|(it, kind)| coerce_argument(it, *kind)).collect()
    }
}
