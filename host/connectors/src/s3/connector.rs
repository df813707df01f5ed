//! Makes the S3 source and sink from their manifest keys.

use jiff::Timestamp;
use weir_core::{Layout, Sink, Source, SourceDescriptor, SourceOverlap};
use weir_manifest::{Key, Problem, WriterSchema};

use super::{
    bucket::Bucket,
    config::{S3SinkConfig, S3SourceConfig},
    dead_letter::DeadLetterObjects,
    encode::{ObjectEncoder, object_key},
    fields::offline_fields,
    selection::selects,
    sink::S3Sink,
    source::S3Source,
};
use crate::common::{BuildContext, SinkConfig, SourceConfig, dead_letter_store, source_keys};

impl SourceConfig for S3SourceConfig {
    fn build(&self, key: &Key, context: BuildContext<'_>) -> Result<Box<dyn Source>, Problem> {
        Ok(Box::new(S3Source::plan(self, key, context)?))
    }

    fn offline_descriptor(&self, context: BuildContext<'_>) -> Result<SourceDescriptor, Problem> {
        offline_fields(self, context.manifest)
    }
}

impl SinkConfig for S3SinkConfig {
    fn build(
        &self,
        key: &Key,
        layout: &Layout,
        context: BuildContext<'_>,
    ) -> Result<Box<dyn Sink>, Problem> {
        let bucket = Bucket::plan(&self.shared(), key, context)?;
        let encoder = ObjectEncoder::plan(self, key, layout)?;
        Ok(Box::new(S3Sink::new(bucket, encoder)))
    }

    fn schemas(&self) -> Vec<(&'static str, Option<&WriterSchema>)> {
        vec![("schema", self.schema.as_deref())]
    }

    fn dead_letter_sink(
        &self,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Box<dyn Sink>, Problem> {
        let bucket = Bucket::plan(&self.shared(), key, context)?;
        let encoder = ObjectEncoder::for_dead_letters(self, key)?;
        Ok(Box::new(S3Sink::new(bucket, encoder)))
    }

    fn dead_letter_source(
        &self,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Box<dyn Source>, Problem> {
        let bucket = Bucket::plan(&self.shared(), key, context)?;
        let description = bucket.description();
        let store = DeadLetterObjects::new(bucket);
        Ok(dead_letter_store::source(store, description))
    }

    fn source_overlap(
        &self,
        key: &Key,
        layout: Option<&Layout>,
        context: BuildContext<'_>,
    ) -> Option<SourceOverlap> {
        let source = source_keys::<S3SourceConfig>(context.manifest)?;
        let read = Bucket::plan(&source.shared(), &Key::new("source"), context).ok()?;
        let written = Bucket::plan(&self.shared(), key, context).ok()?;
        let is_same_bucket =
            read.name == written.name && read.http.server.url == written.http.server.url;
        let encoder = match layout {
            Some(layout) => ObjectEncoder::plan(self, key, layout).ok()?,
            None => ObjectEncoder::for_dead_letters(self, key).ok()?,
        };
        let is_read = |prefix: String| {
            selects(
                source,
                &object_key(&prefix, Timestamp::now(), &encoder.extension),
            )
        };
        let nearest = encoder.chunks.template.nearest_to(&source.prefix);
        (is_same_bucket && nearest.is_some_and(is_read)).then(|| SourceOverlap {
            problem: key
                .join("prefix")
                .problem("the step would read what it writes")
                .fix("write outside the source's `prefix`"),
            allows_records: false,
        })
    }
}
