//! Decodes JSON bodies that have a schema file or a registry.

use std::sync::Arc;

use weir_core::records::FieldType;
use weir_manifest::{Decode, Key, Problem};

use super::{shape::Shapes, validator::Validator};
use crate::{
    decoder::{DecodeOptions, Decoder, Document},
    json::JsonDecoder,
    limits::Limits,
    schemas::{SchemaText, wire},
};

#[derive(Default)]
pub(crate) struct JsonSchemaDecoder {
    /// The reader's schema.
    shapes: Option<Shapes>,
    each: Option<Vec<String>>,
    validates: bool,
    validator: Option<Validator>,
    /// It reads the bodies that name one schema of a registry.
    has_prefix: bool,
}

impl JsonSchemaDecoder {
    pub fn plan(
        config: &Decode,
        text: Option<&SchemaText>,
        each: Option<&[String]>,
        key: &Key,
    ) -> Result<Self, Problem> {
        let unusable = |cause| key.join("schema").problem(format!("the schema {cause}"));
        let validates = config.validate != Some(false);
        // With a registry, a body is checked against the schema that it names.
        let checked = text.filter(|_| validates && config.registry.is_none());
        Ok(Self {
            shapes: text.map(Shapes::new).transpose().map_err(unusable)?,
            each: each.map(<[_]>::to_vec),
            validates,
            validator: checked.map(Validator::new).transpose().map_err(unusable)?,
            has_prefix: false,
        })
    }
}

impl Decoder for JsonSchemaDecoder {
    fn decode<'a>(
        &self,
        body: &'a [u8],
        options: &DecodeOptions,
        limits: &mut Limits,
    ) -> Result<Option<Document<'a>>, String> {
        let body = if self.has_prefix {
            wire::payload(body)
        } else {
            body
        };
        let document = JsonDecoder.decode(body, options, limits)?;
        if let Some((validator, document)) = self.validator.as_ref().zip(document.as_ref()) {
            validator.check(document.json.as_bytes())?;
        }
        Ok(document)
    }

    /// A schema seldom forbids other members, so a path that it lacks only needs a `type`.
    fn check_path(
        &self,
        path: &[String],
        _: Option<FieldType>,
        _: &Key,
    ) -> Result<Option<FieldType>, Problem> {
        Ok((self.shapes.as_ref()).and_then(|it| it.field_type(self.each.as_deref(), path)))
    }

    fn for_writer(&self, schema: &SchemaText) -> Result<Arc<dyn Decoder>, String> {
        let validator = self.validates.then(|| Validator::new(schema)).transpose();
        Ok(Arc::new(Self {
            validator: validator
                .map_err(|it| it + "; `decode.validate = false` does without it")?,
            has_prefix: true,
            ..Self::default()
        }))
    }
}
