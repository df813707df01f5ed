//! Schemas and schema registries, as `[decode]` and sinks name them.

use std::{
    borrow::Cow,
    fmt,
    fs::File,
    io::{self, Read},
    num::NonZeroU32,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

use crate::{Key, Manifest, Problem, Secret, Size, Tls};

/// A schema file or a descriptor set. It is read when its step is loaded, and travels with it.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(from = "PathBuf")]
#[schemars(with = "PathBuf", inline, description = "")]
pub struct SchemaFile {
    pub path: PathBuf,
    content: Arc<OnceLock<Vec<u8>>>,
}

impl From<PathBuf> for SchemaFile {
    fn from(path: PathBuf) -> Self {
        let content = Arc::default();
        Self { path, content }
    }
}

impl SchemaFile {
    pub const MAX_SIZE: Size = Size::mebibytes(16);

    /// A file that counts as loaded.
    pub fn with_content(path: impl Into<PathBuf>, content: Vec<u8>) -> Self {
        let (path, content) = (path.into(), Arc::new(content.into()));
        Self { path, content }
    }

    /// Empty until [`Manifest::load_schemas`] has run.
    pub fn content(&self) -> &[u8] {
        self.content.get().map_or(&[], Vec::as_slice)
    }

    fn load(&self, open: impl Fn(&Path) -> io::Result<File>, key: &Key) -> Result<(), Problem> {
        let problem = |why: String| key.problem(format!("`{}` {why}", self.path.display()));
        let (mut bytes, limit) = (Vec::new(), Self::MAX_SIZE);
        let read =
            open(&self.path).and_then(|it| it.take(limit.0 as u64 + 1).read_to_end(&mut bytes));
        read.map_err(|error| {
            problem(format!("cannot be read: {error}")).fix("the path is relative to the manifest")
        })?;
        if bytes.len() > limit.0 {
            let fix = "leave out the types that the step does not use";
            return Err(problem(format!("is larger than {limit}")).fix(fix));
        }
        self.content.set(bytes).ok();
        Ok(())
    }
}

/// A schema registry with Confluent's API.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RegistryConfig {
    /// Such as `https://registry.example.com:8081`. No redirect is followed, and no proxy is used.
    pub url: Secret,
    /// The user or API key to log in as. Default: the one in `url`, if any.
    pub username: Option<String>,
    /// The password of `username`, or the API key's secret.
    pub password: Option<Secret>,
    /// A bearer token, instead of `username` and `password`.
    pub token: Option<Secret>,
    pub tls: Option<Tls>,
}

impl From<Secret> for RegistryConfig {
    fn from(url: Secret) -> Self {
        Self {
            url,
            username: None,
            password: None,
            token: None,
            tls: None,
        }
    }
}

/// A version of a registry's subject.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub enum SubjectVersion {
    #[default]
    Latest,
    Number(NonZeroU32),
}

impl TryFrom<toml::Value> for SubjectVersion {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        // A variable is always text.
        let number = match value {
            toml::Value::String(word) if word == "latest" => return Ok(Self::Latest),
            toml::Value::String(text) => text.parse().ok(),
            toml::Value::Integer(number) => u32::try_from(number).ok().and_then(NonZeroU32::new),
            _ => None,
        };
        (number.map(Self::Number)).ok_or("invalid value, expected a number from 1, or \"latest\"")
    }
}

impl fmt::Display for SubjectVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Latest => f.write_str("latest"),
            Self::Number(number) => number.fmt(f),
        }
    }
}

impl JsonSchema for SubjectVersion {
    fn schema_name() -> Cow<'static, str> {
        "SubjectVersion".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "type": "integer", "minimum": 1 }, { "type": "string" }] })
    }
}

/// The schema that records are read as. It gives `[fields]` their types.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReaderSchema {
    /// An Avro schema, a `.proto` file or a JSON Schema, of up to 4 MiB.
    pub file: Option<SchemaFile>,
    /// A subject of `registry`, instead of `file`.
    pub subject: Option<String>,
    /// The subject's version. Default: `latest`, as of the step's start.
    pub version: Option<SubjectVersion>,
}

impl From<SchemaFile> for ReaderSchema {
    fn from(file: SchemaFile) -> Self {
        Self {
            file: Some(file),
            ..Self::default()
        }
    }
}

/// The schema that records are written with.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WriterSchema {
    /// An Avro schema, a `.proto` file or a JSON Schema, of up to 4 MiB. Default: the subject's
    /// schema, or else one that is made from the record's fields.
    pub file: Option<SchemaFile>,
    /// A Protobuf descriptor set of up to 16 MiB, instead of `file`.
    pub descriptor_set: Option<SchemaFile>,
    /// The Protobuf message's full name. Default: the first message of the main file.
    pub message_type: Option<String>,
    /// The subject in `registry`. Default: `TOPIC-value` or `TOPIC-key` for one Kafka topic.
    pub subject: Option<String>,
    /// Write with this version of the subject, and register nothing.
    pub version: Option<SubjectVersion>,
    /// Whether the step may add its schema to the subject. Default: it adds a file, and adds a
    /// schema that is made from the fields only to a new subject.
    pub register: Option<bool>,
    /// Fields that are not written, such as one that only chooses the key or the topic.
    #[serde(default)]
    pub omit: Vec<String>,
}

impl From<SchemaFile> for WriterSchema {
    fn from(file: SchemaFile) -> Self {
        Self {
            file: Some(file),
            ..Self::default()
        }
    }
}

impl WriterSchema {
    pub fn files(&self) -> impl Iterator<Item = &SchemaFile> {
        self.file.iter().chain(&self.descriptor_set)
    }
}

impl Manifest {
    /// The schema files and descriptor sets of the step's `[decode]`, lookups and sinks.
    pub fn schema_files(&self) -> Vec<(Key, &SchemaFile)> {
        let mut files = Vec::new();
        for (key, decode) in self.decodes() {
            files.extend((decode.descriptor_set.iter()).map(|it| (key.join("descriptor_set"), it)));
            files.extend(decode.schema_file().map(|it| (key.join("schema"), it)));
        }
        for (index, to) in self.downstream.iter().enumerate() {
            let key = Key::new("downstream").join(index);
            let own = to.target.sink().into_iter().flat_map(|it| &it.schema_files);
            files.extend(own.map(|(name, file)| (key.join(name), file)));
        }
        files
    }

    /// Reads the [`Self::schema_files`], without which the step cannot be planned.
    pub fn load_schemas(&self, open: impl Fn(&Path) -> io::Result<File>) -> Result<(), Problem> {
        (self.schema_files().iter()).try_for_each(|(key, file)| file.load(&open, key))
    }

    pub fn schema_paths(&self) -> impl Iterator<Item = &Path> {
        self.schema_files().into_iter().map(|(_, it)| &*it.path)
    }
}
