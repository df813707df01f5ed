//! Connects a `[decode]` to its registry.

use std::sync::Arc;

use weir_core::ConnectorError;
use weir_formats::schemas::{RegistryLink, SchemaFormat, SchemaRegistry};
use weir_manifest::{Key, Manifest, Problem, SubjectVersion};

use super::client::RegistryClient;
use crate::common::BuildContext;

pub struct LinkPlan {
    registry: Arc<RegistryClient>,
    format: SchemaFormat,
    /// The subject that records are read as.
    subject: Option<(String, SubjectVersion)>,
}

impl LinkPlan {
    /// For the `[decode]` of the context's manifest. `None` if that has no registry.
    pub fn new(context: BuildContext<'_>) -> Result<Option<Self>, Problem> {
        let Some(decode) = &context.manifest.decode else {
            return Ok(None);
        };
        let Some((config, format)) = decode
            .registry
            .as_ref()
            .zip(SchemaFormat::for_reading(decode.format))
        else {
            return Ok(None);
        };
        let subject = match &decode.schema {
            Some(schema) => {
                (schema.subject.clone()).map(|it| (it, schema.version.unwrap_or_default()))
            }
            None if decode.descriptor_set.is_some() => None,
            None => default_subject(context).map(|it| (it, SubjectVersion::Latest)),
        };
        let registry = RegistryClient::plan(config, &Key::new("decode").join("registry"), context)?;
        Ok(Some(Self {
            registry,
            format,
            subject,
        }))
    }

    /// Makes one attempt. It asks the registry only if there is a subject.
    pub async fn link(&self) -> Result<RegistryLink, ConnectorError> {
        let (registry, mut reader) = (self.registry.clone(), None);
        if let Some((subject, version)) = &self.subject {
            let found = registry.by_subject(subject, *version).await?.ok_or_else(|| {
                ConnectorError::Permanent(format!(
                    "the registry has no version `{version}` of the subject `{subject}`; name another in \
                     `decode.schema`, or do without one and give each field a `type`"
                ))
            })?;
            let text = found
                .text
                .and_then(|it| it.check_format(self.format).map(|()| it));
            let unusable =
                |cause| ConnectorError::Permanent(format!("the schema of `{subject}` {cause}"));
            reader = Some(text.map_err(unusable)?);
        }
        Ok(RegistryLink { registry, reader })
    }
}

/// The subject of the source's only topic, if a field needs its type from a schema.
fn default_subject(context: BuildContext<'_>) -> Option<String> {
    let manifest = context.manifest;
    let (topic, source) = (only_topic(manifest)?, context.source_fields().ok()?);
    let body = manifest.body();
    let is_untyped_member = |(name, rule): (
        &String,
        &weir_manifest::Shorthand<_, weir_manifest::FieldRule>,
    )| {
        let origin = rule.origin(name, body);
        let is_member = match origin == body {
            true => rule.pointer.is_some(),
            false => !source.fields.iter().any(|it| it.name == origin),
        };
        is_member && rule.kind.is_none()
    };
    let suffix = if body == "key" { "key" } else { "value" };
    (manifest.fields.iter().any(is_untyped_member)).then(|| format!("{topic}-{suffix}"))
}

#[cfg(feature = "kafka")]
fn only_topic(manifest: &Manifest) -> Option<&str> {
    let source: &crate::kafka::KafkaSourceConfig = crate::common::source_keys(manifest)?;
    <[&str; 1]>::try_from(source.topics.as_ref()?.each())
        .ok()
        .map(|[only]| only)
}

#[cfg(not(feature = "kafka"))]
fn only_topic(_: &Manifest) -> Option<&str> {
    None
}
