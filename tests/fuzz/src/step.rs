//! A step that takes fields of several types from JSON, and writes them as JSON again.

use std::{collections::BTreeMap, sync::LazyLock};

use schemars::JsonSchema;
use serde::Deserialize;
use weir_core::{
    Layout, SourceDescriptor,
    records::{ColumnBuilder, Field, FieldType, Records, Value},
};
use weir_formats::{FieldDecoder, body::Body};
use weir_manifest::{ConnectorConfig, Discard, Document, Key, Registry, Target};

/// Each field is named after its pointer.
pub(crate) const FIELDS: [(&str, FieldType); 11] = [
    ("/text", FieldType::String),
    ("/whole", FieldType::Integer),
    ("/real", FieldType::Number),
    ("/flag", FieldType::Boolean),
    ("/any", FieldType::Json),
    ("/inner", FieldType::Json),
    ("/inner/text", FieldType::String),
    ("/inner/inner/whole", FieldType::Integer),
    ("/list/0", FieldType::Integer),
    ("/list/1/text", FieldType::String),
    ("/a long name, \"quoted\" é", FieldType::String),
];

static STEP: LazyLock<(FieldDecoder, Body)> = LazyLock::new(|| {
    let mut text = "[source]\ntype = 'any'\n[child]\ncomponent = 'any'\n\
                    [[downstream]]\ntype = 'discard'\n[fields]\n"
        .to_owned();
    for (pointer, kind) in FIELDS {
        text += &format!("'{pointer}' = {{ pointer = '{pointer}', type = '{kind}' }}\n");
    }
    let manifest = Document::new("step.toml", text).parse::<Connector>(&|_| None);
    let source = SourceDescriptor::of_messages(vec![Field::new("message", FieldType::Binary)]);
    let decoder = FieldDecoder::plan(&manifest.unwrap(), &source, None, &[]).unwrap();
    let layout = Layout {
        fields: decoder.fields(),
        ..Layout::default()
    };
    let body = Body::plan(None, None, &[], &layout, &Key::new("downstream"));
    (decoder, body.unwrap())
});

/// The fields of each message, and the reasons of those that failed.
pub(crate) fn decode(messages: &[&[u8]]) -> (Records, BTreeMap<usize, Vec<String>>) {
    let bodies = messages.iter().map(|it| Value::Binary(it));
    let bodies = ColumnBuilder::collect(FieldType::Binary, bodies);
    let (decoded, failures) = STEP.0.decode(&Records::new(messages.len(), vec![bodies]));
    let mut reasons = BTreeMap::<_, Vec<_>>::new();
    for failure in failures {
        reasons.entry(failure.row).or_default().push(failure.reason);
    }
    (decoded.records, reasons)
}

pub(crate) fn encode(records: &Records, row: usize) -> Vec<u8> {
    STEP.1.bytes(records, row).unwrap().into()
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Connector {
    Any {},
    Discard(Discard),
}

impl Registry for Connector {
    type Source = Self;
    type Target = Self;
}

impl From<Connector> for ConnectorConfig {
    fn from(_: Connector) -> Self {
        Self::new("any", ())
    }
}

impl From<Connector> for Target {
    fn from(connector: Connector) -> Self {
        match connector {
            Connector::Discard(keys) => Self::Discard(keys),
            any => Self::Sink(any.into()),
        }
    }
}
