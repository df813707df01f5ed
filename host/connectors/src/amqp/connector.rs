//! Builds the AMQP source and sink from their keys.

use weir_core::{Layout, Sink, Source, SourceDescriptor};
use weir_manifest::{Key, Problem, WriterSchema};

use super::{
    config::{AmqpSinkConfig, AmqpSourceConfig},
    dead_letter, fields,
    sink::AmqpSink,
    source::AmqpSource,
};
use crate::common::{BuildContext, SinkConfig, SourceConfig, encoding::body_keys};

impl SourceConfig for AmqpSourceConfig {
    fn build(&self, key: &Key, context: BuildContext<'_>) -> Result<Box<dyn Source>, Problem> {
        Ok(Box::new(AmqpSource::plan(self, key, context)?))
    }

    fn offline_descriptor(&self, _: BuildContext<'_>) -> Result<SourceDescriptor, Problem> {
        Ok(fields::descriptor())
    }
}

impl SinkConfig for AmqpSinkConfig {
    fn build(
        &self,
        key: &Key,
        layout: &Layout,
        context: BuildContext<'_>,
    ) -> Result<Box<dyn Sink>, Problem> {
        let body = |metadata: &[usize]| body_keys!(self).plan(metadata, layout, key, context);
        Ok(Box::new(AmqpSink::plan(self, key, layout, context, body)?))
    }

    fn schemas(&self) -> Vec<(&'static str, Option<&WriterSchema>)> {
        vec![("schema", self.schema.as_deref())]
    }

    fn dead_letter_sink(
        &self,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Box<dyn Sink>, Problem> {
        dead_letter::sink(self, key, context)
    }

    fn dead_letter_source(
        &self,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Box<dyn Source>, Problem> {
        dead_letter::source(self, key, context)
    }
}
