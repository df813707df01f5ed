//! What a sink sends as the body of each record.

use std::{borrow::Cow, sync::Arc};

use weir_core::{
    ConnectorError, Layout,
    records::{FieldType, Records, Value, append},
};
use weir_manifest::{BodyFormat, FieldName, Key, Problem, Size};

use crate::{encoding::EncodedBody, json::quote};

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
    /// A binary format, or JSON with a schema.
    Encoded(Arc<EncodedBody>),
}

impl Body {
    /// Plans a raw or JSON body.
    ///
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
            (Some(BodyFormat::Avro | BodyFormat::Protobuf | BodyFormat::Msgpack), ..) => {
                let problem = key
                    .join("format")
                    .problem("this type of sink takes only text");
                return Err(problem.fix("use `json` or `raw`"));
            }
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

    /// A sink calls this each time it connects, before it writes any body.
    pub async fn prepare(&self) -> Result<(), ConnectorError> {
        match self {
            Self::Encoded(encoded) => encoded.prepare().await,
            _ => Ok(()),
        }
    }

    /// An error says why the record does not fit its format or its schema.
    pub fn bytes<'a>(&self, records: &'a Records, row: usize) -> Result<Cow<'a, [u8]>, String> {
        Ok(match self {
            Self::DeadLetter => records.value(0, row).to_bytes(),
            Self::Raw(column) => records.value(*column, row).to_bytes(),
            _ => {
                let mut out = Vec::with_capacity(TYPICAL_BYTES);
                self.write(records, row, &mut out)?;
                out.into()
            }
        })
    }

    /// Like [`Self::bytes`], but also fails for a body that is larger than `limit`.
    pub fn within<'a>(
        &self,
        limit: Size,
        records: &'a Records,
        row: usize,
    ) -> Result<Cow<'a, [u8]>, String> {
        let body = Some(self.bytes(records, row)?).filter(|it| it.len() <= limit.0);
        body.ok_or_else(|| format!("it is larger than the {limit} of `max_message_size`"))
    }

    /// Whether the body is bytes, rather than text or a dead letter.
    pub fn is_binary(&self, layout: &Layout) -> bool {
        match self {
            Self::Raw(at) => layout.fields[*at].kind == FieldType::Binary,
            Self::Encoded(encoded) => encoded.is_binary(),
            _ => false,
        }
    }

    /// `None` if the body's media type is not known.
    pub fn content_type(&self, layout: &Layout) -> Option<&'static str> {
        match self {
            Self::Raw(at) if layout.fields[*at].kind != FieldType::Json => None,
            Self::Encoded(encoded) => encoded.content_type(),
            _ => Some("application/json"),
        }
    }

    /// Whether the record has no body at all, as a tombstone has none.
    pub fn is_absent(&self, records: &Records, row: usize) -> bool {
        match self {
            Self::Raw(at) => records.value(*at, row) == Value::Null,
            Self::Encoded(encoded) => encoded.is_null(records, row),
            _ => false,
        }
    }

    /// Appends what [`Self::bytes`] gives. After an error `out` is as it was.
    pub fn write(&self, records: &Records, row: usize, out: &mut Vec<u8>) -> Result<(), String> {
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
            Self::Encoded(encoded) => return encoded.write(records, row, out),
        }
        Ok(())
    }
}
