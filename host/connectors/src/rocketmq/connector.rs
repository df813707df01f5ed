//! Builds the source and the sink from their manifest keys.

use weir_core::{Layout, Sink, Source, SourceDescriptor};
use weir_formats::body::Body;
use weir_manifest::{Key, Problem, WriterSchema};

use super::{
    config::{RocketmqSinkConfig, RocketmqSourceConfig},
    dead_letter, fields,
    producer::ProducerSettings,
    sink::RocketmqSink,
    source::RocketmqSource,
};
use crate::common::{BuildContext, SinkConfig, SourceConfig, encoding::body_keys};

impl SourceConfig for RocketmqSourceConfig {
    fn build(&self, key: &Key, context: BuildContext<'_>) -> Result<Box<dyn Source>, Problem> {
        Ok(Box::new(RocketmqSource::plan(self, key, context)?))
    }

    fn offline_descriptor(&self, _: BuildContext<'_>) -> Result<SourceDescriptor, Problem> {
        Ok(fields::descriptor())
    }
}

impl SinkConfig for RocketmqSinkConfig {
    fn build(
        &self,
        key: &Key,
        layout: &Layout,
        context: BuildContext<'_>,
    ) -> Result<Box<dyn Sink>, Problem> {
        let body = |metadata: &[usize]| body_keys!(self).plan(metadata, layout, key, context);
        let settings = ProducerSettings::plan(self, key, layout, context, body)?;
        Ok(Box::new(RocketmqSink(settings.into())))
    }

    fn schemas(&self) -> Vec<(&'static str, Option<&WriterSchema>)> {
        vec![("schema", self.schema.as_deref())]
    }

    fn dead_letter_sink(
        &self,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Box<dyn Sink>, Problem> {
        let (layout, body) = (Layout::of_dead_letters(), |_: &[usize]| {
            Ok(Body::DeadLetter)
        });
        let settings = ProducerSettings::plan(self, key, &layout, context, body)?;
        Ok(Box::new(RocketmqSink(settings.into())))
    }

    fn dead_letter_source(
        &self,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Box<dyn Source>, Problem> {
        Ok(Box::new(dead_letter::source(self, key, context)?))
    }
}
