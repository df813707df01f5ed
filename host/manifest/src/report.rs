//! Draws a problem under the manifest line that it is about.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use toml::de::{DeTable, DeValue};

use crate::{
    Document, Key, Problem,
    problem::Place::{self, Span},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Error,
    Warning,
}

impl Document {
    pub fn report(&self, severity: Severity, problem: &Problem) -> String {
        let level = match severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
        };
        let span = match &problem.place {
            Span(span) => span.clone(),
            Place::Key(key) => locate(&self.text, key).unwrap_or(0..0),
            Place::Part(key, part) => {
                let whole = locate(&self.text, key).unwrap_or(0..0);
                locate_part(&self.text, &whole, part).unwrap_or(whole)
            }
        };
        let title = match self.is_host {
            true => problem.message.clone(),
            false => format!("step `{}`: {}", self.step_name(), problem.message),
        };
        let snippet = Snippet::source(mask_secrets(&self.text))
            .path(self.path.display().to_string())
            .annotation(
                AnnotationKind::Primary
                    .span(span)
                    .label(problem.fix.as_deref()),
            );
        Renderer::plain().render(&[level.primary_title(title).element(snippet)])
    }
}

/// The span of `key`, or of its nearest ancestor when it was left to its default.
fn locate(text: &str, key: &Key) -> Option<Range<usize>> {
    let root = DeValue::Table(DeTable::parse(text).ok()?.into_inner());
    let mut value = &root;
    let mut span = None;
    for part in &key.0 {
        let next = match value {
            DeValue::Array(items) => part.parse().ok().and_then(|index: usize| items.get(index)),
            _ => value.get(part.as_str()),
        };
        let Some(next) = next else { break };
        span = Some(next.span());
        value = next.get_ref();
    }
    span
}

/// Finds `part` of the string at `span`, unless an escape or a variable before its end has moved it.
fn locate_part(text: &str, span: &Range<usize>, part: &Range<usize>) -> Option<Range<usize>> {
    let quoted = text.get(span.clone())?;
    let openers = [
        "\"\"\"\r\n",
        "\"\"\"\n",
        "\"\"\"",
        "\"",
        "'''\r\n",
        "'''\n",
        "'''",
        "'",
    ];
    let opener = openers.into_iter().find(|it| quoted.starts_with(it))?;
    let before = quoted.get(opener.len()..opener.len() + part.end)?;
    let is_moved = before.contains('\r')
        || (before.contains('$') && quoted.contains("${"))
        || (opener.starts_with('"') && before.contains('\\'));
    let start = span.start + opener.len();
    (!is_moved).then_some(start + part.start..start + part.end)
}

/// Works on lines because a manifest that does not parse has secrets too.
/// Lengths are kept, so spans still hold.
fn mask_secrets(text: &str) -> String {
    let mut masked = String::with_capacity(text.len());
    let mut in_env = false;
    for line in text.split_inclusive('\n') {
        if line.trim_start().starts_with('[') {
            in_env = line.contains(".env]") || line.contains(".variables]");
        }
        match secret_in(line, in_env) {
            Some(secret) if !is_variable(&line[secret.clone()]) => {
                masked.push_str(&line[..secret.start]);
                masked.push_str(&"*".repeat(secret.len()));
                masked.push_str(&line[secret.end..]);
            }
            _ => masked.push_str(line),
        }
    }
    masked
}

/// Whether `value` only names a variable, with no default.
fn is_variable(value: &str) -> bool {
    let name = value.trim_matches(['"', '\'']).strip_prefix("${");
    name.and_then(|name| name.strip_suffix('}'))
        .is_some_and(|name| name.chars().all(|c| c.is_alphanumeric() || c == '_'))
}

fn secret_in(line: &str, in_env: bool) -> Option<Range<usize>> {
    let after = |from: usize, mark: &str| Some(from + line[from..].find(mark)? + mark.len());
    let in_uri = || {
        let start = after(after(0, ":")?, ":")?;
        Some(start..start + line[start..].rfind('@')?)
    };
    // Parts of words, so that a misspelt key hides its value as well.
    let lower = line.to_ascii_lowercase();
    let keys = [
        "passw",
        "pasw",
        "pass ",
        "pwd",
        "secret",
        "ssl.key",
        "env ",
        "env=",
        "env.",
        "tok",
        "variables",
    ]
    .map(|key| lower.find(key));
    let key = keys.into_iter().flatten().chain(in_env.then_some(0)).min();
    let assigned = || {
        let start = after(key?, "=")?;
        let value = line[start..].trim();
        let start = after(start, value)? - value.len();
        Some(start..start + value.len())
    };
    match (in_uri(), assigned()) {
        (Some(a), Some(b)) => Some(a.start.min(b.start)..a.end.max(b.end)),
        (a, b) => a.or(b),
    }
}
