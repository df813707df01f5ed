//! What a sink sends as the body of each record.

use std::borrow::Cow;

use weir_core::{
    Layout,
    records::{FieldType, Records, append},
};
use weir_manifest::{BodyFormat, FieldName, Key, Problem, Size};

use crate::json::quote;

/// Room for a typical body, which spares growing its buffer step by step.
const TYPICAL_BYTES: usize = 256;

pub enum Body {
    /// The only column, which holds a dead letter: JSON text that is sent unchanged.
    DeadLetter,
    /// One column's bytes.
    Raw(usize),
    /// One column as a JSON value.
    Json(usize),
    /// Columns as a JSON object. Each has the text that precedes its value, such as `,"sensor":`.
    Record(Vec<(String, usize)>),
}

impl Body {
    /// `metadata` lists the columns that the sink sends as headers or properties. A whole-record
    /// body leaves them out.
    pub fn plan(
        field: Option<&FieldName>,
        format: Option<BodyFormat>,
        metadata: &[usize],
        layout: &Layout,
        key: &Key,
    ) -> Result<Self, Problem> {
        let named = field.map(|name| layout.require(&name.field, &key.join("body")));
        let named = named.transpose()?;
        // A `message` from `keep` must not replace the child's output as the default body.
        let message = layout.column("message").filter(|&at| at < layout.own);
        Ok(match (format, named, message) {
            (Some(BodyFormat::Json), Some(column), _) => Self::Json(column),
            (Some(BodyFormat::Json), None, _) | (None, None, None) => Self::Record(
                (layout.fields.iter().enumerate())
                    .filter(|(column, _)| !metadata.contains(column))
                    .enumerate()
                    .map(|(index, (column, field))| {
                        let comma = if index > 0 { "," } else { "" };
                        (format!("{comma}{}:", quote(&field.name)), column)
                    })
                    .collect(),
            ),
            (_, Some(column), _) | (_, None, Some(column)) => Self::Raw(column),
            (Some(BodyFormat::Raw), None, None) => {
                return Err(key
                    .join("format")
                    .problem(format!("output `{}` has no `message`", layout.output))
                    .fix("name the field to send in `body`"));
            }
        })
    }

    pub fn bytes<'a>(&self, records: &'a Records, row: usize) -> Cow<'a, [u8]> {
        match self {
            Self::DeadLetter => records.value(0, row).to_bytes(),
            Self::Raw(column) => records.value(*column, row).to_bytes(),
            Self::Json(_) | Self::Record(_) => {
                let mut out = Vec::with_capacity(TYPICAL_BYTES);
                self.write(records, row, &mut out);
                out.into()
            }
        }
    }

    /// Like [`Self::bytes`], but fails for a body that is larger than `limit`.
    pub fn within<'a>(
        &self,
        limit: Size,
        records: &'a Records,
        row: usize,
    ) -> Result<Cow<'a, [u8]>, String> {
        let body = Some(self.bytes(records, row)).filter(|it| it.len() <= limit.0);
        body.ok_or_else(|| format!("it is larger than the {limit} of `max_message_size`"))
    }

    /// Whether the body is a binary field, rather than text or a dead letter.
    pub fn is_binary(&self, layout: &Layout) -> bool {
        let is_binary = |at: usize| layout.fields[at].kind == FieldType::Binary;
        matches!(*self, Self::Raw(at) if is_binary(at))
    }

    pub fn write(&self, records: &Records, row: usize, out: &mut Vec<u8>) {
        match self {
            Self::DeadLetter => records.value(0, row).write_bytes(out),
            Self::Raw(column) => records.value(*column, row).write_bytes(out),
            Self::Json(column) => records.value(*column, row).write_json(out),
            Self::Record(members) => {
                out.push(b'{');
                for (prefix, column) in members {
                    append(prefix.as_bytes(), out);
                    records.value(*column, row).write_json(out);
                }
                out.push(b'}');
            }
        }
    }
}
