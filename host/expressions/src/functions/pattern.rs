//! `LIKE` and regular expressions. A pattern is always a literal, and is compiled once.

use regex::{Regex, RegexBuilder};
use rustix::time::{ClockId, clock_gettime};
use weir_core::records::Value;

use super::{Arguments, Function};
use crate::{
    cast::coerce_argument,
    error::Result,
    kernel::{by_row, give},
    tree::{Expr, span_of},
    types::Type::{Boolean, Integer, String as Text},
};

const MAX_REGEXES: usize = 256;
const MAX_REGEX_BYTES: usize = 4 << 20;

/// Each search may read all the rest of a text, so the time for every match can grow with the square
/// of its length. This is of the thread's CPU time, and far above what is usual.
const MAX_NANOS_PER_BYTE: i64 = 20_000;
const MATCHES_PER_CHECK: usize = 64;

pub(super) const FUNCTIONS: &[Function] = &[
    ("regexp_extract", extract),
    ("regexp_like", |mut it| {
        let operands = it.typed(&[Text; 3], 1)?;
        let flags = Flags::of(operands.get(2))?;
        it.patterns.is_match(operands, flags.ignores_case)
    }),
    ("regexp_replace", replace),
];

/// Compiles the patterns of one `[[downstream]]`, and limits their memory.
#[derive(Default)]
pub(crate) struct Patterns {
    count: usize,
}

impl Patterns {
    /// The operands are the text, the pattern and perhaps the escape character.
    pub fn like(&mut self, operands: Vec<Expr>, ignores_case: bool) -> Result<Expr> {
        let operands = as_texts(operands)?;
        let runs = like_runs(&operands[1], operands.get(2))?;
        let is_plain = !ignores_case && runs.iter().all(|it| it.len() == 1);
        let plain = Vec::from_iter(runs.iter().map(|it| it[0].clone()));
        match &plain[..] {
            [whole] if is_plain => test_with(operands, whole, |text, it| text == it),
            [start, end] if is_plain && end.is_empty() => {
                test_with(operands, start, |text, it| text.starts_with(it))
            }
            [start, end] if is_plain && start.is_empty() => {
                test_with(operands, end, |text, it| text.ends_with(it))
            }
            [start, middle, end] if is_plain && start.is_empty() && end.is_empty() => {
                test_with(operands, middle, |text, it| text.contains(it))
            }
            _ => {
                let escaped = |run: &Vec<String>| {
                    Vec::from_iter(run.iter().map(|it| regex::escape(it))).join(".")
                };
                let source = format!("^{}$", Vec::from_iter(runs.iter().map(escaped)).join(".*"));
                let regex = self.compile(&operands[1], &source, ignores_case)?;
                test(operands, move |text| regex.is_match(text))
            }
        }
    }

    /// The operands start with the text and the regular expression.
    pub fn is_match(&mut self, operands: Vec<Expr>, ignores_case: bool) -> Result<Expr> {
        let operands = as_texts(operands)?;
        let regex = self.regex(&operands[1], ignores_case)?;
        test(operands, move |text| regex.is_match(text))
    }

    fn regex(&mut self, pattern: &Expr, ignores_case: bool) -> Result<Regex> {
        self.compile(pattern, pattern.setting("a pattern")?, ignores_case)
    }

    fn compile(&mut self, pattern: &Expr, source: &str, ignores_case: bool) -> Result<Regex> {
        self.count += 1;
        if self.count > MAX_REGEXES {
            let message = format!("a `[[downstream]]` has at most {MAX_REGEXES} patterns");
            return Err(pattern.mistake(message, "join several in one, with `|`"));
        }
        let mut builder = RegexBuilder::new(source);
        builder
            .case_insensitive(ignores_case)
            .dot_matches_new_line(true);
        builder
            .size_limit(MAX_REGEX_BYTES)
            .build()
            .map_err(|error| match error {
                // The earlier lines quote the pattern.
                regex::Error::Syntax(text) => {
                    let cause = text
                        .lines()
                        .last()
                        .unwrap_or_default()
                        .trim_start_matches("error: ");
                    pattern.mistake("this is not a valid regular expression", cause)
                }
                _ => pattern.mistake(
                    "this pattern compiles to more than 4 MiB",
                    "use smaller counts, or `[a-z]` in place of `\\w`",
                ),
            })
    }
}

fn as_texts(operands: Vec<Expr>) -> Result<Vec<Expr>> {
    operands
        .into_iter()
        .map(|it| coerce_argument(it, Text))
        .collect()
}

/// Splits a pattern of `LIKE` at each `%`, and each of those runs at each `_`.
fn like_runs(pattern: &Expr, escape: Option<&Expr>) -> Result<Vec<Vec<String>>> {
    let mut escapes = escape
        .map_or(Ok("\\"), |it| it.setting("the escape character"))?
        .chars();
    let (escape, None) = (escapes.next(), escapes.next()) else {
        return Err(pattern.mistake("this has a long `ESCAPE`", "use one character"));
    };
    let (mut runs, mut run, mut text) = (Vec::new(), Vec::new(), String::new());
    let mut characters = pattern.setting("a pattern")?.chars();
    while let Some(character) = characters.next() {
        match character {
            _ if Some(character) == escape => text.push(characters.next().ok_or_else(|| {
                pattern.mistake("this ends with its escape character", "write that twice")
            })?),
            '_' => run.push(std::mem::take(&mut text)),
            '%' => {
                run.push(std::mem::take(&mut text));
                runs.push(std::mem::take(&mut run));
            }
            _ => text.push(character),
        }
    }
    run.push(text);
    runs.push(run);
    Ok(runs)
}

fn test_with(
    operands: Vec<Expr>,
    part: &str,
    holds: impl Fn(&str, &str) -> bool + Send + Sync + 'static,
) -> Result<Expr> {
    let part = part.to_owned();
    test(operands, move |text| holds(text, &part))
}

fn test(
    mut operands: Vec<Expr>,
    holds: impl Fn(&str) -> bool + Send + Sync + 'static,
) -> Result<Expr> {
    let span = span_of(&operands);
    operands.truncate(1);
    let test = by_row("pattern", Boolean, operands, move |row, out| {
        give(out, Value::Boolean(holds(row.text(0))))
    });
    Ok(test?.spanning(span))
}

struct Flags {
    ignores_case: bool,
    is_global: bool,
}

impl Flags {
    fn of(argument: Option<&Expr>) -> Result<Self> {
        let text = argument.map_or(Ok(""), |it| it.setting("a flag"))?;
        if let Some(argument) = argument.filter(|_| text.contains(|it| !"gi".contains(it))) {
            let fix = "use `i` to ignore case, and `g` to replace every match";
            return Err(argument.mistake("this has an unknown flag", fix));
        }
        Ok(Self {
            ignores_case: text.contains('i'),
            is_global: text.contains('g'),
        })
    }
}

/// The given group of the first match. The default is the first group if there is one, or else
/// the whole match.
fn extract(mut arguments: Arguments<'_>) -> Result<Expr> {
    let operands = arguments.typed(&[Text, Text, Integer], 1)?;
    let regex = arguments.patterns.regex(&operands[1], false)?;
    let groups = regex.captures_len();
    let group = match operands.get(2).map(Expr::constant) {
        None => usize::from(groups > 1),
        Some(Some(Value::Integer(it))) if (0..groups as i64).contains(&it) => it as usize,
        Some(_) => {
            let fix = format!("write a number from 0 to {}", groups - 1);
            return Err(operands[2].mistake("the pattern has no such group", fix));
        }
    };
    by_row(arguments.name, Text, operands, move |row, out| {
        let found = regex.captures(row.text(0)).and_then(|it| it.get(group));
        give(
            out,
            found.map_or(Value::Null, |it| Value::String(it.as_str())),
        )
    })
}

fn replace(mut arguments: Arguments<'_>) -> Result<Expr> {
    let operands = arguments.typed(&[Text; 4], 1)?;
    let flags = Flags::of(operands.get(3))?;
    let regex = arguments.patterns.regex(&operands[1], flags.ignores_case)?;
    let pieces = replacement(&operands[2], regex.captures_len())?;
    let most = if flags.is_global { usize::MAX } else { 1 };
    by_row(arguments.name, Text, operands, move |row, out| {
        let (text, mut result, mut copied) = (row.text(0), String::new(), 0);
        let mut deadline = None;
        for (count, found) in (1..).zip(regex.captures_iter(text).take(most)) {
            if count % MATCHES_PER_CHECK == 0 {
                let now = cpu_nanos();
                if now > *deadline.get_or_insert(now + MAX_NANOS_PER_BYTE * text.len() as i64) {
                    return Err(
                        "takes too long, as its pattern reads far past each match; simplify that",
                    );
                }
            }
            let whole = found.get_match();
            result += &text[copied..whole.start()];
            copied = whole.end();
            for (plain, group) in &pieces {
                result += plain;
                result += group
                    .and_then(|it| found.get(it))
                    .map_or("", |it| it.as_str());
                row.reserve(result.len())?;
            }
        }
        give(out, Value::String(&(result + &text[copied..])))
    })
}

fn cpu_nanos() -> i64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

/// Splits a replacement into texts, each with the group that follows it: `\1` to `\9`, or `\&`.
fn replacement(argument: &Expr, groups: usize) -> Result<Vec<(String, Option<usize>)>> {
    let (mut pieces, mut plain) = (Vec::new(), String::new());
    let mut characters = argument.setting("a replacement")?.chars().peekable();
    while let Some(character) = characters.next() {
        match characters.next_if(|it| character == '\\' && matches!(it, '1'..='9' | '&' | '\\')) {
            None | Some('\\') => plain.push(character),
            Some(name) => {
                let group = name.to_digit(10).unwrap_or(0) as usize;
                if group >= groups {
                    let message = format!("the pattern has no group {group}");
                    return Err(argument.mistake(message, "put that part of it in brackets"));
                }
                pieces.push((std::mem::take(&mut plain), Some(group)));
            }
        }
    }
    pieces.push((plain, None));
    Ok(pieces)
}
