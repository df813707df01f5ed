//! Converts the parts of a column of JSON documents into the fields that point at them.

use weir_core::{
    RowFailure,
    records::{Column, ColumnBuilder, Value},
};

use super::{convert, rule::Rule};
use crate::json::{Finder, PointerTree};

pub(super) struct PartReader<'a> {
    /// The name of the source field that holds the documents.
    pub origin: &'a str,
    pub pointers: &'a PointerTree,
    /// What to do with each slot of `pointers`.
    pub parts: Vec<Part<&'a Rule>>,
    pub is_xml: bool,
}

#[derive(Clone)]
pub(super) enum Part<R> {
    /// A field, which this rule converts.
    Field(R),
    /// The child gets the source's field of this name. A member of the same name fails the message,
    /// because the child could mean either.
    Conflict(String),
}

impl<R> Part<R> {
    pub fn field(&self) -> Option<&R> {
        match self {
            Self::Field(rule) => Some(rule),
            Self::Conflict(_) => None,
        }
    }
}

impl PartReader<'_> {
    /// Returns a column for each [`Part::Field`]. `verbatim` has the same documents with their
    /// scalars as they were written.
    pub fn read(
        &self,
        documents: &Column,
        verbatim: Option<&Column>,
        failures: &mut Vec<RowFailure>,
    ) -> Vec<Column> {
        let rules = self.parts.iter().enumerate().filter_map(|(slot, part)| {
            let rule = *part.field()?;
            Some((
                slot,
                rule,
                ColumnBuilder::new(rule.field.kind, documents.rows()),
            ))
        });
        let mut fields = Vec::from_iter(rules);
        let has_conflicts = fields.len() < self.parts.len();
        // One document that is not UTF-8 sends its whole batch the slower way.
        let joined = documents.joined_text().filter(|_| !self.is_xml);
        let mut finder = joined.map(|it| (Finder::new(self.pointers, it.text), it));
        let mut found = vec![None; self.parts.len()];
        for row in 0..documents.rows() {
            found.fill(None);
            let scanned = (finder.as_mut())
                .and_then(|(finder, joined)| finder.find(joined.range(row)?, &mut found));
            if scanned.is_none() {
                found.fill(None);
                if let Err(cause) = self.find(documents.value(row), &mut found) {
                    failures.push(self.failure(row, &cause));
                }
            }
            let mut has_escapes = scanned.is_none_or(|it| it.has_escapes);
            if let Some(Value::Json(text)) = verbatim.map(|it| it.value(row)) {
                self.take_verbatim(text, &mut found);
                has_escapes = true;
            }
            if has_conflicts {
                failures.extend(self.conflict(&found).map(|cause| self.failure(row, &cause)));
            }
            for (slot, rule, builder) in &mut fields {
                rule.convert_json(found[*slot], has_escapes, row, builder, failures);
            }
        }
        fields
            .into_iter()
            .map(|(_, _, builder)| builder.finish())
            .collect()
    }

    fn find<'v>(&self, document: Value<'v>, found: &mut [Option<&'v str>]) -> Result<(), String> {
        match convert::text(document)? {
            Some(text) => self.pointers.find(text, self.is_xml, found),
            None => Ok(()),
        }
    }

    fn take_verbatim<'v>(&self, document: &'v str, found: &mut [Option<&'v str>]) {
        let mut written = vec![None; found.len()];
        // The verbatim record has the same shape, so any error has been reported.
        self.pointers.find(document, false, &mut written).ok();
        for ((part, json), written) in self.parts.iter().zip(found).zip(written) {
            if matches!((part, *json), (Part::Field(rule), Some(it)) if rule.takes_verbatim(it)) {
                *json = written;
            }
        }
    }

    fn conflict(&self, found: &[Option<&str>]) -> Option<String> {
        self.parts.iter().zip(found).find_map(|it| match it {
            (Part::Conflict(name), Some(_)) => Some(format!(
                "has `{name}`, and so has the source; list the child's fields in `[fields]`, with \
                 `pointer = \"/{name}\"` if it means this one"
            )),
            _ => None,
        })
    }

    fn failure(&self, row: usize, cause: &str) -> RowFailure {
        RowFailure::new(row, format!("`{}` {cause}", self.origin))
    }
}
