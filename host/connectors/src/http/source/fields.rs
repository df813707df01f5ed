//! A message of a request, and its fields.

use std::sync::Arc;

use bytes::Bytes;
use weir_core::{
    Identity, OtherNames, Position, SourceDescriptor,
    records::{Field, FieldType},
};

use crate::{
    common::{
        BuildContext,
        message::{Accessor, Header, Message},
    },
    http::{config::RequestFormat, replies::REQUEST_FIELD},
};

pub(in crate::http) fn source_fields(format: Option<RequestFormat>) -> SourceDescriptor {
    let (native, fields) =
        (HttpMessage::fields().into_iter()).partition(|it| it.name == REQUEST_FIELD);
    SourceDescriptor {
        native,
        identity: Identity::MessageId,
        other_names: match format {
            Some(RequestFormat::Jsonl) => OtherNames::JsonMembers,
            _ => OtherNames::Unknown,
        },
        ..SourceDescriptor::of_messages(fields)
    }
}

/// Senders put keys in headers and queries, so those are stored only if the step reads them.
pub(super) fn dead_letter_fields(all: &[Field], context: BuildContext<'_>) -> Vec<Field> {
    let kept = context.manifest.downstream.iter().flat_map(|it| &it.keep);
    let used = Vec::from_iter(context.input_origins().chain(kept.map(String::as_str)));
    let is_stored = |it: &&Field| it.kind != FieldType::Pairs || used.contains(&&*it.name);
    all.iter().filter(is_stored).cloned().collect()
}

/// What all messages of one request share.
pub(super) struct Head {
    pub method: String,
    pub path: String,
    pub query: Vec<Header>,
    pub headers: Vec<Header>,
    pub peer: Arc<str>,
    pub id: Option<String>,
    /// The bytes of all these, roughly.
    pub size: usize,
}

pub(super) struct HttpMessage {
    pub head: Arc<Head>,
    pub body: Bytes,
    pub id: Option<String>,
    /// Counted across all requests.
    pub number: u64,
    pub reply_slot: i64,
}

impl Message for HttpMessage {
    const FIELDS: &[(&str, Accessor<Self>)] = &[
        ("message", Accessor::Binary(|it| Some(&it.body))),
        ("method", Accessor::Text(|it| Some(&it.head.method))),
        ("path", Accessor::Text(|it| Some(&it.head.path))),
        ("query", Accessor::Pairs(|it| &it.head.query)),
        ("headers", Accessor::Pairs(|it| &it.head.headers)),
        ("peer", Accessor::Text(|it| Some(&it.head.peer))),
        ("message_id", Accessor::Text(|it| it.id.as_deref())),
        (REQUEST_FIELD, Accessor::Integer(|it| Some(it.reply_slot))),
    ];

    fn size(&self) -> usize {
        self.body.len() + self.head.size
    }

    fn position(&self) -> Position {
        Position {
            partition: Some(self.head.peer.clone()),
            offset: self.number,
        }
    }

    fn defect(&self) -> Option<&str> {
        None
    }
}
