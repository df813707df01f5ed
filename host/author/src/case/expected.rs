//! Renders a case's expected result and the child's actual one alike, to compare them as text.

use std::slice;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::json;
use weir_core::Output;

use super::{
    entries::{Entry, EntryFields},
    keyed::FinalState,
    rows::{self, Row},
};
use crate::{
    json::{Members, block, object, quoted},
    runner::RunResult,
};

/// The keys of a case that say what is expected, beside [`STATE_KEY`].
pub(crate) const KEYS: [&str; 6] = ["outputs", "origins", "refused", "stop", "log", "failure"];
pub(crate) const STATE_KEY: &str = "expect_state";

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RefusedRow {
    row: u32,
    /// A substring of the reason.
    #[serde(default)]
    reason: String,
    #[serde(default)]
    retry: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Expected {
    outputs: IndexMap<String, Vec<Row>>,
    origins: IndexMap<String, Option<Vec<u32>>>,
    refused: Vec<RefusedRow>,
    stop: Option<String>,
    log: Vec<String>,
    failure: Option<String>,
    expect_state: Option<Vec<Entry>>,
}

/// An expected or an actual result, with its rows already written as JSON.
struct Rendered {
    outputs: Vec<(String, Vec<String>)>,
    origins: Vec<(String, Option<Vec<u32>>)>,
    refused: Vec<RefusedRow>,
    stop: Option<String>,
    log: Vec<String>,
    failure: Option<String>,
}

impl Expected {
    pub fn has_state(&self) -> bool {
        self.expect_state.is_some()
    }

    pub fn has_origins(&self) -> bool {
        !self.origins.is_empty()
    }

    /// Renders the expected state. An omitted one is empty.
    pub fn render_state(&self, actual: Option<&FinalState>) -> (String, String) {
        let entries = self.expect_state.as_deref().unwrap_or_default();
        state_member(EntryFields::write_expected(
            actual.map(|it| &it.fields),
            entries,
        ))
    }

    /// Renders the expected result, with its outputs in the order that the child declared them.
    pub fn render(&self, declared: &[Output]) -> Members {
        let position = |name: &str| declared.iter().position(|it| it.name == name);
        let mut outputs: Vec<(String, Vec<String>)> = (self.outputs.iter())
            .map(|(name, rows)| {
                let output = position(name).map(|at| &declared[at]);
                (
                    name.clone(),
                    rows.iter().map(|row| canonical_row(row, output)).collect(),
                )
            })
            .collect();
        outputs.sort_by_key(|(name, _)| position(name));
        let rendered = Rendered {
            outputs,
            origins: self.origins.clone().into_iter().collect(),
            refused: self.refused.clone(),
            stop: self.stop.clone(),
            log: self.log.clone(),
            failure: self.failure.clone(),
        };
        rendered.into_members()
    }

    /// Renders the actual result in no more detail than the case asks for. A reason that contains
    /// the expected substring is shown as that substring; any other goes through `shorten`.
    pub fn render_actual(&self, result: &RunResult, shorten: fn(&str) -> &str) -> Members {
        let match_reason = |expected: Option<&String>, found: &str| {
            let matched = expected.filter(|substring| found.contains(*substring));
            matched.map_or_else(|| shorten(found).to_owned(), String::clone)
        };
        let emitted = || result.outputs.iter().zip(&result.outcome.outputs);
        let origins = self.origins.keys().filter_map(|name| {
            let (_, emitted) = emitted().find(|(output, _)| output.name == *name)?;
            Some((name.clone(), emitted.origins.clone()))
        });
        let reasons: IndexMap<u32, &String> =
            self.refused.iter().map(|it| (it.row, &it.reason)).collect();
        let refused = result.outcome.refused.iter().map(|it| RefusedRow {
            row: it.row,
            reason: match_reason(reasons.get(&it.row).copied(), &it.reason),
            retry: it.retry,
        });
        let is_logged = |substring: &String| result.log.iter().any(|line| line.contains(substring));
        let rendered = Rendered {
            outputs: (emitted()
                .map(|(it, rows)| (it.name.clone(), rows::write(&rows.records, &it.fields))))
            .collect(),
            origins: origins.collect(),
            refused: refused.collect(),
            stop: result
                .outcome
                .stop
                .as_ref()
                .map(|it| match_reason(self.stop.as_ref(), it)),
            log: if self.log.iter().all(is_logged) {
                &self.log
            } else {
                &result.log
            }
            .clone(),
            failure: result
                .failure
                .as_ref()
                .map(|it| match_reason(self.failure.as_ref(), it)),
        };
        rendered.into_members()
    }
}

/// `None` if the child failed.
pub(crate) fn render_actual_state(actual: Option<&FinalState>) -> Option<(String, String)> {
    let FinalState { fields, entries } = actual?;
    Some(state_member(fields.write(entries.as_ref()?)))
}

fn state_member(entries: Vec<String>) -> (String, String) {
    let text = match entries.is_empty() {
        true => "[]".to_owned(),
        false => block('[', entries, 1),
    };
    (STATE_KEY.to_owned(), text)
}

/// Writes an expected row canonically. A row that does not fit the output's fields stays as
/// written, so that it cannot match an actual row.
fn canonical_row(row: &Row, output: Option<&Output>) -> String {
    let canonical = output.and_then(|Output { fields, .. }| {
        let records = rows::read(slice::from_ref(row), fields).ok()?;
        rows::write(&records, fields).pop()
    });
    let as_written = row
        .iter()
        .map(|(name, it)| (name.as_str(), it.get().to_owned()));
    canonical.unwrap_or_else(|| object(as_written))
}

impl Rendered {
    fn into_members(mut self) -> Members {
        self.refused.sort_by_key(|it| it.row);
        let outputs = (self
            .outputs
            .into_iter()
            .filter(|(_, rows)| !rows.is_empty()))
        .map(|(name, rows)| format!("{}: {}", quoted(&name), block('[', rows, 2)));
        let origins =
            (self.origins.iter()).map(|(name, rows)| format!("{}: {}", quoted(name), json!(rows)));
        let refused = self
            .refused
            .iter()
            .map(|RefusedRow { row, reason, retry }| {
                let retry = if *retry { r#", "retry": true"# } else { "" };
                format!(r#"{{"row": {row}, "reason": {}{retry}}}"#, quoted(reason))
            });
        let unless_empty =
            |open, items: Vec<String>| (!items.is_empty()).then(|| block(open, items, 1));
        let texts = [
            unless_empty('{', outputs.collect()),
            unless_empty('{', origins.collect()),
            unless_empty('[', refused.collect()),
            self.stop.as_deref().map(quoted),
            unless_empty('[', self.log.iter().map(|line| quoted(line)).collect()),
            self.failure.as_deref().map(quoted),
        ];
        (KEYS.iter().zip(texts))
            .filter_map(|(key, text)| Some((key.to_string(), text?)))
            .collect()
    }
}

/// Strips a trailing line number or backtrace, which any edit of the child would change.
pub(crate) fn without_location(reason: &str) -> &str {
    let reason = reason.split(" (backtrace: ").next().unwrap_or(reason);
    let has_line = |location: &str| {
        let line = location
            .strip_suffix(')')
            .and_then(|it| it.rsplit_once(':'));
        line.is_some_and(|(_, line)| line.parse::<u32>().is_ok())
    };
    match reason.rsplit_once(" (") {
        Some((text, location)) if has_line(location) => text,
        _ => reason,
    }
}
