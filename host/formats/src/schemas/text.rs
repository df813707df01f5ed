//! A schema as it is written. An error completes the sentence "the schema ...".

use serde_json::Value as Json;
use weir_manifest::{BodyFormat, DecodeFormat, Key, Problem, SchemaFile, Size};

use crate::charset::Charset;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SchemaFormat {
    Avro,
    Protobuf,
    Json,
}

impl SchemaFormat {
    pub fn for_reading(format: DecodeFormat) -> Option<Self> {
        match format {
            DecodeFormat::Avro => Some(Self::Avro),
            DecodeFormat::Protobuf => Some(Self::Protobuf),
            DecodeFormat::Json => Some(Self::Json),
            _ => None,
        }
    }

    pub fn for_writing(format: BodyFormat) -> Option<Self> {
        match format {
            BodyFormat::Avro => Some(Self::Avro),
            BodyFormat::Protobuf => Some(Self::Protobuf),
            BodyFormat::Json => Some(Self::Json),
            BodyFormat::Raw | BodyFormat::Msgpack => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Avro => "Avro",
            Self::Protobuf => "Protobuf",
            Self::Json => "JSON Schema",
        }
    }
}

/// A schema, and all that it refers to.
#[derive(Clone, Debug)]
pub struct SchemaText {
    pub format: SchemaFormat,
    /// Each comes after those that it refers to, so the schema itself is last.
    pub documents: Vec<SchemaDocument>,
}

#[derive(Clone, Debug)]
pub struct SchemaDocument {
    /// What other documents call it, such as the path in a Protobuf `import`.
    pub name: String,
    /// For Protobuf: the source, or the base64 of a `FileDescriptorProto`.
    pub text: String,
    /// The names of the documents that it refers to.
    pub references: Vec<String>,
}

impl SchemaText {
    /// Of all documents together.
    pub const MAX_SIZE: Size = Size::mebibytes(4);

    /// The name of a document that nothing refers to.
    pub const MAIN: &str = "(the schema)";

    pub(crate) fn single(format: SchemaFormat, text: &str) -> Result<Self, String> {
        if text.len() > Self::MAX_SIZE.0 {
            return Err(format!("is larger than {}", Self::MAX_SIZE));
        }
        let documents = vec![SchemaDocument {
            name: Self::MAIN.to_owned(),
            text: text.to_owned(),
            references: Vec::new(),
        }];
        Ok(Self { format, documents })
    }

    pub(crate) fn of_file(
        format: SchemaFormat,
        file: &SchemaFile,
        key: &Key,
    ) -> Result<Self, Problem> {
        let problem = |cause: &str| key.problem(format!("`{}` {cause}", file.path.display()));
        let text = Charset::UTF_8.text(file.content()).ok();
        // No schema has control characters, but a descriptor set does.
        let is_text =
            |it: &str| !it.contains(|it: char| it.is_ascii_control() && !it.is_whitespace());
        let text = text.filter(|it| is_text(it)).ok_or_else(|| {
            problem("is not text")
                .fix("save it as UTF-8, or name a descriptor set in `descriptor_set`")
        })?;
        // A registry would take other line breaks for another schema.
        Self::single(
            format,
            text.replace("\r\n", "\n").replace('\r', "\n").trim(),
        )
        .map_err(|it| problem(&it))
    }

    pub fn main(&self) -> &SchemaDocument {
        self.documents.last().expect("a schema has a document")
    }

    pub fn size(&self) -> usize {
        self.documents.iter().map(|it| it.text.len()).sum()
    }

    pub fn check_format(&self, wanted: SchemaFormat) -> Result<(), String> {
        match self.format == wanted {
            true => Ok(()),
            false => Err(format!(
                "is {}, and not {}",
                self.format.name(),
                wanted.name()
            )),
        }
    }
}

impl SchemaDocument {
    pub(crate) fn json(&self) -> Result<Json, String> {
        serde_json::from_str(&self.text).map_err(|error| crate::json::not_json(&error))
    }
}
