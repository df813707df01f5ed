//! Plans a sink's bodies from its `body`, `format`, `schema` and `registry`.

use std::sync::Arc;

use weir_core::Layout;
use weir_formats::{
    body::Body,
    encoding::{EncodedBody, Encoding, Input},
    schemas::{SchemaFormat, SchemaRegistry},
};
use weir_manifest::{BodyFormat, FieldName, Key, Problem, RegistryConfig, WriterSchema};

use super::BuildContext;
use crate::schema_registry::RegistryClient;

/// A sink's keys of the same names.
#[derive(Clone, Copy)]
pub(crate) struct BodyKeys<'a> {
    pub body: Option<&'a FieldName>,
    pub format: Option<BodyFormat>,
    pub schema: Option<&'a WriterSchema>,
    pub registry: Option<&'a RegistryConfig>,
}

/// The [`BodyKeys`] of a sink's config.
macro_rules! body_keys {
    ($config:expr) => {
        $crate::common::encoding::BodyKeys {
            body: $config.body.as_deref(),
            format: $config.format,
            schema: $config.schema.as_deref(),
            registry: $config.registry.as_deref(),
        }
    };
}

pub(crate) use body_keys;

/// Whether a value in this format is written through the sink's `registry`, if it has one.
pub(crate) fn uses_registry(format: Option<BodyFormat>) -> bool {
    format.and_then(SchemaFormat::for_writing).is_some()
}

impl BodyKeys<'_> {
    /// `metadata` lists the columns that are sent beside the body. The sink must call
    /// [`Body::prepare`] when it connects.
    pub fn plan(
        self,
        metadata: &[usize],
        layout: &Layout,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Body, Problem> {
        self.plan_with_subject(None, metadata, layout, key, context)
    }

    pub fn plan_with_subject(
        self,
        default_subject: Option<String>,
        metadata: &[usize],
        layout: &Layout,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Body, Problem> {
        if self.registry.is_some() && !uses_registry(self.format) {
            let problem = key
                .join("registry")
                .problem("nothing is written with this registry");
            return Err(problem.fix("set `format` to `avro`, `protobuf` or `json`"));
        }
        if self.is_plain() {
            return Body::plan(self.body, self.format, metadata, layout, key);
        }
        let input = Input::of_body(self.body, self.schema, metadata, layout, key)?;
        self.encoded(input, "schema", default_subject, key, context)
    }

    /// Whether [`Body::plan`] will do.
    pub fn is_plain(self) -> bool {
        let is_text = matches!(self.format, None | Some(BodyFormat::Raw | BodyFormat::Json));
        is_text && self.schema.is_none() && self.registry.is_none()
    }

    /// `name` is the key that `schema` has in the sink's section `key`.
    pub fn encoded(
        self,
        input: Input,
        name: &str,
        default_subject: Option<String>,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Body, Problem> {
        let registry =
            (self.registry).map(|it| RegistryClient::plan(it, &key.join("registry"), context));
        let encoding = Encoding {
            format: self.format.unwrap_or(BodyFormat::Raw),
            schema: self.schema,
            registry: registry
                .transpose()?
                .map(|it| it as Arc<dyn SchemaRegistry>),
            default_subject,
            key: key.join(name),
        };
        Ok(Body::Encoded(Arc::new(EncodedBody::plan(encoding, input)?)))
    }
}
