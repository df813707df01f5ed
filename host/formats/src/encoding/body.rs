//! Finds the schema of a sink's bodies or keys, and encodes them with it.

use std::sync::{Arc, OnceLock};

use weir_core::{
    ConnectorError,
    records::{Records, Value},
};
use weir_manifest::{BodyFormat, Key, Problem, WriterSchema};

use super::input::{Input, RowEncoder};
use crate::{
    avro::{self, AvroEncoder},
    json_schema::{self, JsonEncoder},
    msgpack::MsgpackEncoder,
    protobuf::{self, ProtobufEncoder},
    schemas::{RegisteredSchema, SchemaFormat, SchemaRegistry, SchemaText, wire},
};

/// A sink's keys for its bodies, or for its keys.
pub struct Encoding<'a> {
    pub format: BodyFormat,
    pub schema: Option<&'a WriterSchema>,
    pub registry: Option<Arc<dyn SchemaRegistry>>,
    /// For a `schema` that names no subject.
    pub default_subject: Option<String>,
    /// Where `schema` is in the manifest, or would be.
    pub key: Key,
}

pub struct EncodedBody {
    format: BodyFormat,
    input: Input,
    config: WriterSchema,
    /// From a file, or derived. With a registry, `None` until that has been asked.
    own: Option<SchemaText>,
    subject: Option<Subject>,
    /// The bytes before each value, and its encoder. With a registry, [`Self::prepare`] sets this.
    encoder: OnceLock<(Vec<u8>, Box<dyn RowEncoder>)>,
}

struct Subject {
    registry: Arc<dyn SchemaRegistry>,
    name: String,
    format: SchemaFormat,
}

impl EncodedBody {
    /// Connects to nothing.
    pub fn plan(encoding: Encoding<'_>, input: Input) -> Result<Self, Problem> {
        let key = &encoding.key;
        let mut body = Self {
            format: encoding.format,
            input,
            config: encoding.schema.cloned().unwrap_or_default(),
            own: None,
            subject: None,
            encoder: OnceLock::new(),
        };
        body.check_keys(encoding.registry.is_some(), key)?;
        let Some(format) = SchemaFormat::for_writing(body.format) else {
            body.encoder = (
                Vec::new(),
                Box::new(MsgpackEncoder(body.input.clone())) as _,
            )
                .into();
            return Ok(body);
        };
        if let Some(registry) = encoding.registry {
            let name = body.config.subject.clone().or(encoding.default_subject);
            let name = name.ok_or_else(|| {
                (key.problem("the registry needs a subject for this schema"))
                    .fix("name one, as in `schema = { subject = \"readings-value\" }`")
            })?;
            body.subject = Some(Subject {
                registry,
                name,
                format,
            });
        }
        let problem = |cause| key.problem(cause);
        body.own = match (&body.config.file, &body.config.descriptor_set) {
            (Some(file), _) => Some(SchemaText::of_file(format, file, key)?),
            (_, Some(set)) => Some(protobuf::schema_of_set(
                set,
                body.config.message_type.as_deref(),
                key,
            )?),
            _ if body.subject.is_some() && body.config.register != Some(true) => None,
            _ => Some(body.derive(format).map_err(problem)?),
        };
        if let Some(own) = &body.own {
            let encoder = body.compile(own).map_err(problem)?;
            if body.subject.is_none() {
                body.encoder = (Vec::new(), encoder).into();
            }
        }
        Ok(body)
    }

    fn check_keys(&self, has_registry: bool, key: &Key) -> Result<(), Problem> {
        let config = &self.config;
        let has_file = config.files().next().is_some();
        let of_protobuf = config.descriptor_set.is_some() || config.message_type.is_some();
        let of_registry =
            config.subject.is_some() || config.version.is_some() || config.register.is_some();
        let (cause, fix) = match self.format {
            BodyFormat::Raw => ("a raw value has no schema", "set `format`"),
            BodyFormat::Msgpack if has_file || has_registry => (
                "MessagePack has no schema",
                "remove the schema's file and `registry`",
            ),
            format if of_protobuf && format != BodyFormat::Protobuf => (
                "`descriptor_set` and `message_type` are for Protobuf",
                "remove them",
            ),
            _ if config.files().count() > 1 => (
                "there are two schemas",
                "keep either `file` or `descriptor_set`",
            ),
            _ if of_registry && !has_registry => (
                "`subject`, `version` and `register` need a registry",
                "remove them, or set `registry` if this type of sink has that",
            ),
            _ if config.version.is_some() && (has_file || config.register == Some(true)) => (
                "`version` takes the schema from the registry",
                "remove it, or else the file and `register`",
            ),
            _ => return Ok(()),
        };
        Err(key.problem(cause).fix(fix))
    }

    fn derive(&self, format: SchemaFormat) -> Result<SchemaText, String> {
        let text = match format {
            _ if self.input.is_selection() => {
                return Err("the key has neither a field nor a schema; set `key`, or give `key_schema` a file".to_owned());
            }
            SchemaFormat::Avro => avro::derive_schema(&self.input)?,
            SchemaFormat::Json => json_schema::derive_schema(&self.input),
            SchemaFormat::Protobuf => {
                return Err(
                    "Protobuf needs a schema, which numbers its fields; name a `.proto` file"
                        .to_owned(),
                );
            }
        };
        SchemaText::single(format, &text)
    }

    fn compile(&self, text: &SchemaText) -> Result<Box<dyn RowEncoder>, String> {
        let (input, has_registry) = (&self.input, self.subject.is_some());
        let message_type = self.config.message_type.as_deref();
        Ok(match text.format {
            SchemaFormat::Avro => Box::new(AvroEncoder::new(text, input, has_registry)?),
            SchemaFormat::Protobuf => Box::new(ProtobufEncoder::new(
                text,
                message_type,
                input,
                has_registry,
            )?),
            SchemaFormat::Json => Box::new(JsonEncoder::new(text, input)?),
        })
    }

    /// Settles the schema with the registry, if there is one and that has not been done.
    pub async fn prepare(&self) -> Result<(), ConnectorError> {
        let Some(subject) = self
            .subject
            .as_ref()
            .filter(|_| self.encoder.get().is_none())
        else {
            return Ok(());
        };
        let context = format!("subject `{}` of the schema registry", subject.name);
        let encoder = self.settle(subject).await;
        self.encoder
            .set(encoder.map_err(|it| it.context(context))?)
            .ok();
        Ok(())
    }

    async fn settle(
        &self,
        subject: &Subject,
    ) -> Result<(Vec<u8>, Box<dyn RowEncoder>), ConnectorError> {
        use ConnectorError::Permanent;
        let Subject {
            registry,
            name,
            format,
        } = subject;
        let may_add = self.config.register != Some(false) && self.config.version.is_none();
        let own = match &self.own {
            Some(own) => own.clone(),
            None => match registry
                .by_subject(name, self.config.version.unwrap_or_default())
                .await?
            {
                Some(found) if !(may_add && found.text.as_ref().is_ok_and(is_derived)) => {
                    return self.adopt(found, *format).map_err(Permanent);
                }
                _ if may_add => self
                    .derive(*format)
                    .map_err(|it| Permanent(format!("it has no schema, and {it}")))?,
                _ => {
                    let version = self.config.version.unwrap_or_default();
                    return Err(Permanent(format!(
                        "it has no version `{version}`; check `subject` and `version`"
                    )));
                }
            },
        };
        let encoder = self.compile(&own).map_err(Permanent)?;
        let missing = || {
            Permanent("it does not have this schema; add it there, or remove `register`".to_owned())
        };
        let id = registry
            .id_of(name, &own, may_add)
            .await?
            .ok_or_else(missing)?;
        Ok((wire::prefix(id), encoder))
    }

    fn adopt(
        &self,
        found: RegisteredSchema,
        format: SchemaFormat,
    ) -> Result<(Vec<u8>, Box<dyn RowEncoder>), String> {
        let text = found
            .text
            .and_then(|it| it.check_format(format).map(|()| it));
        let text = text.map_err(|cause| format!("the schema {cause}"))?;
        Ok((wire::prefix(found.id), self.compile(&text)?))
    }

    /// Appends one record. After an error `out` is as it was.
    pub fn write(&self, records: &Records, row: usize, out: &mut Vec<u8>) -> Result<(), String> {
        let (prefix, encoder) = self
            .encoder
            .get()
            .expect("a sink prepares its body when it connects");
        let start = out.len();
        out.extend(prefix);
        (encoder.encode(records, row, out)).inspect_err(|_| out.truncate(start))
    }

    /// Whether the body is one field, and that is null.
    pub fn is_null(&self, records: &Records, row: usize) -> bool {
        (self.input.single()).is_some_and(|(_, column)| records.value(*column, row) == Value::Null)
    }

    /// `None` with a registry, whose prefix is a part of no media type.
    pub fn content_type(&self) -> Option<&'static str> {
        match self.format {
            _ if self.subject.is_some() => None,
            BodyFormat::Json => Some("application/json"),
            BodyFormat::Avro => Some("application/avro"),
            BodyFormat::Protobuf => Some("application/x-protobuf"),
            BodyFormat::Msgpack | BodyFormat::Raw => Some("application/vnd.msgpack"),
        }
    }

    pub fn is_binary(&self) -> bool {
        self.format != BodyFormat::Json || self.subject.is_some()
    }

    pub(super) fn schema(&self) -> Option<&SchemaText> {
        self.own.as_ref()
    }
}

/// Whether Weir made this schema from a record's fields, and so may replace it.
fn is_derived(text: &SchemaText) -> bool {
    text.main().json().is_ok_and(|it| {
        (it["namespace"] == "weir" && it["name"] == "Record") || it["title"] == "weir.Record"
    })
}
