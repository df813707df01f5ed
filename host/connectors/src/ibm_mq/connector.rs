//! Makes the IBM MQ source and sink from their manifest keys.

use weir_core::{Layout, Sink, Source, SourceDescriptor};
use weir_manifest::{Key, Problem, WriterSchema};

use super::{
    config::{IbmMqSinkConfig, IbmMqSourceConfig},
    dead_letter::DeadLetterQueue,
    encode::MessageEncoder,
    fields::source_fields,
    queue_manager::QueueManager,
    sink::IbmMqSink,
    source::IbmMqSource,
};
use crate::common::{BuildContext, SinkConfig, SourceConfig};

impl SourceConfig for IbmMqSourceConfig {
    fn build(&self, key: &Key, context: BuildContext<'_>) -> Result<Box<dyn Source>, Problem> {
        let manager = QueueManager::plan(self.shared(), key, context)?;
        Ok(Box::new(IbmMqSource::new(manager, self.convert)))
    }

    fn offline_descriptor(&self, _: BuildContext<'_>) -> Result<SourceDescriptor, Problem> {
        Ok(source_fields())
    }
}

impl SinkConfig for IbmMqSinkConfig {
    fn build(
        &self,
        key: &Key,
        layout: &Layout,
        context: BuildContext<'_>,
    ) -> Result<Box<dyn Sink>, Problem> {
        let encoder = MessageEncoder::plan(self, key, layout, context)?;
        let manager = QueueManager::plan(self.shared(), key, context)?;
        Ok(Box::new(IbmMqSink::new(manager, encoder)))
    }

    fn schemas(&self) -> Vec<(&'static str, Option<&WriterSchema>)> {
        vec![("schema", self.schema.as_deref())]
    }

    fn dead_letter_sink(
        &self,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Box<dyn Sink>, Problem> {
        let encoder = MessageEncoder::for_dead_letters(self, key, context)?;
        let manager = QueueManager::plan(self.shared(), key, context)?;
        Ok(Box::new(IbmMqSink::new(manager, encoder)))
    }

    fn dead_letter_source(
        &self,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Box<dyn Source>, Problem> {
        let manager = QueueManager::plan(self.shared(), key, context)?;
        Ok(Box::new(DeadLetterQueue::new(manager)))
    }
}
