//! What a format implements to be read by `[decode]`.

use std::{borrow::Cow, collections::BTreeSet, sync::Arc};

use weir_core::records::FieldType;
use weir_manifest::{Key, Problem};

use crate::{charset::Charset, limits::Limits, schemas::SchemaText};

/// Converts message bodies to JSON, from which `[fields]` then selects values.
///
/// An error completes the sentence "`message` ...", and never quotes the body.
pub(crate) trait Decoder: Send + Sync {
    /// Decodes one untrusted body, within `limits`. `None` if the body holds no record.
    fn decode<'a>(
        &self,
        body: &'a [u8],
        options: &DecodeOptions,
        limits: &mut Limits,
    ) -> Result<Option<Document<'a>>, String>;

    /// For a format with a schema: checks that a record has a value at `path`, and returns its
    /// type if the schema gives one. `wanted` is the field's `type` in the manifest.
    fn check_path(
        &self,
        _path: &[String],
        _wanted: Option<FieldType>,
        _key: &Key,
    ) -> Result<Option<FieldType>, Problem> {
        Ok(None)
    }

    /// How a scalar field gets its value, if the JSON may wrap that. `is_part` is false for a field
    /// that takes the whole record, and `schema_type` is from [`Self::check_path`].
    fn unwrapper(&self, _is_part: bool, _schema_type: Option<FieldType>) -> Option<Unwrapper> {
        None
    }

    /// Whether a member that `json` lacks means an empty list, and not a mistake in `decode.each`.
    fn may_omit_list(&self, _json: &str) -> bool {
        false
    }

    /// For a format with a registry: the decoder of bodies that name `schema` in their prefix. An
    /// error completes the sentence "the schema ...".
    fn for_writer(&self, _schema: &SchemaText) -> Result<Arc<dyn Decoder>, String> {
        Err("is of no use in this format".to_owned())
    }
}

/// What the manifest asks of every body.
#[derive(Clone, Default)]
pub(crate) struct DecodeOptions {
    /// The document is only searched for fields' pointers, and that search validates it.
    pub only_pointers_read: bool,
    pub charset: Option<Charset>,
    /// The top-level members of a record that fields select.
    pub members: BTreeSet<String>,
    /// The names that the manifest writes with a namespace prefix.
    pub prefixed_names: BTreeSet<String>,
}

impl DecodeOptions {
    /// The only top-level members that a document needs to have. `None` if it needs them all.
    pub fn selected_members(&self) -> Option<&BTreeSet<String>> {
        self.only_pointers_read.then_some(&self.members)
    }
}

/// A decoded body.
pub(crate) struct Document<'a> {
    pub json: Cow<'a, str>,
    /// The same JSON with scalars as the text that was written, such as `"0xff"` for 255. `None` if
    /// that makes no difference.
    pub verbatim: Option<String>,
    /// If the body is a sequence of documents: where each ends in `json`.
    pub ends: Option<Vec<usize>>,
}

impl<'a> Document<'a> {
    pub fn new(json: impl Into<Cow<'a, str>>) -> Self {
        Self {
            json: json.into(),
            verbatim: None,
            ends: None,
        }
    }

    pub fn sequence(json: String, ends: Vec<usize>) -> Self {
        Self {
            ends: Some(ends),
            ..Self::new(json)
        }
    }

    /// The documents of a sequence, or else the only one.
    pub fn parts(&self) -> impl Iterator<Item = &str> {
        let ends = self.ends.iter().flatten().copied();
        let ends = ends.chain(self.ends.is_none().then_some(self.json.len()));
        ends.scan(0, |start, end| {
            Some(&self.json[std::mem::replace(start, end)..end])
        })
    }
}

/// Extracts a scalar from the JSON that wraps it, such as an XML element's text.
pub(crate) type Unwrapper = fn(&str) -> Result<Unwrapped, String>;

pub(crate) enum Unwrapped {
    /// The JSON is the value itself.
    Unchanged,
    Null,
    Bytes(Vec<u8>),
}

/// The text of a body. A byte order mark overrides `charset`, and the default is UTF-8.
pub(crate) fn body_text(body: &[u8], charset: Option<Charset>) -> Result<Cow<'_, str>, String> {
    match charset.unwrap_or(Charset::UTF_8).text(body) {
        // UTF-16 without a byte order mark can also be valid UTF-8, with zeros in it.
        Ok(text) if text.bytes().take(2).any(|it| it == 0) => Err(Charset::UTF_8.name()),
        other => other,
    }
    .map_err(|charset| format!("is not {charset} text; set `decode.charset`"))
}
