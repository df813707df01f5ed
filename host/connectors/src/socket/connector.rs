//! Makes the socket source and sink from their manifest keys.

use weir_core::{Layout, Sink, Source, SourceDescriptor};
use weir_manifest::{Key, Problem, WriterSchema};

use super::{
    config::{SocketSinkConfig, SocketSourceConfig},
    fields::source_fields,
    sink::SocketSink,
    source::SocketSource,
};
use crate::common::{BuildContext, SinkConfig, SourceConfig};

impl SourceConfig for SocketSourceConfig {
    fn build(&self, key: &Key, context: BuildContext<'_>) -> Result<Box<dyn Source>, Problem> {
        Ok(Box::new(SocketSource::plan(self, key, context)?))
    }

    fn offline_descriptor(&self, _: BuildContext<'_>) -> Result<SourceDescriptor, Problem> {
        Ok(source_fields())
    }
}

impl SinkConfig for SocketSinkConfig {
    fn build(
        &self,
        key: &Key,
        layout: &Layout,
        context: BuildContext<'_>,
    ) -> Result<Box<dyn Sink>, Problem> {
        Ok(Box::new(SocketSink::plan(self, key, layout, context)?))
    }

    fn schemas(&self) -> Vec<(&'static str, Option<&WriterSchema>)> {
        vec![("schema", self.schema.as_deref())]
    }

    fn dead_letter_sink(&self, key: &Key, _: BuildContext<'_>) -> Result<Box<dyn Sink>, Problem> {
        let cause = "a socket cannot confirm that a dead letter is safe";
        Err(key
            .join("type")
            .problem(cause)
            .fix("use a file or a broker"))
    }

    fn dead_letter_source(
        &self,
        key: &Key,
        _: BuildContext<'_>,
    ) -> Result<Box<dyn Source>, Problem> {
        let cause = "dead letters cannot be read back from this";
        Err(key.join("type").problem(cause))
    }
}
