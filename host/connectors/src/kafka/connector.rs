//! Builds the source and the sink from their manifest keys.

use weir_core::{
    Layout, Sink, Source, SourceDescriptor, SourceOverlap, TableSource, TransactionalSinks,
};
use weir_formats::body::Body;
use weir_manifest::{Key, Problem, Setting, WriterSchema};

use super::{
    client::topic::topic_name,
    config::{KafkaSinkConfig, KafkaSourceConfig},
    consumer::TopicSelection,
    dead_letter, fields,
    producer::plan_body,
    sink::KafkaSink,
    source::{ConsumerOptions, KafkaSource},
    table::TopicTable,
    transactions::SinkCluster,
};
use crate::common::{
    BuildContext, SinkConfig, SourceConfig, own_sinks, setting::constant_value, source_keys,
};

impl SourceConfig for KafkaSourceConfig {
    fn build(&self, key: &Key, context: BuildContext<'_>) -> Result<Box<dyn Source>, Problem> {
        let options = ConsumerOptions {
            selection: TopicSelection::plan(self, key)?,
            group: self.group.clone().unwrap_or_else(|| context.full_name()),
            start: self.start,
            read_committed: self.read_committed,
            is_redrive: false,
        };
        Ok(Box::new(KafkaSource::plan(
            options,
            &self.shared(),
            key,
            context,
        )?))
    }

    fn table(&self, key: &Key, context: BuildContext<'_>) -> Result<Box<dyn TableSource>, Problem> {
        Ok(Box::new(TopicTable::plan(self, key, context)?))
    }

    fn offline_descriptor(&self, _: BuildContext<'_>) -> Result<SourceDescriptor, Problem> {
        Ok(fields::descriptor())
    }
}

impl SinkConfig for KafkaSinkConfig {
    fn build(
        &self,
        key: &Key,
        layout: &Layout,
        context: BuildContext<'_>,
    ) -> Result<Box<dyn Sink>, Problem> {
        let body = |metadata: &[usize]| plan_body(self, metadata, layout, key, context);
        Ok(Box::new(KafkaSink::plan(self, key, layout, context, body)?))
    }

    fn schemas(&self) -> Vec<(&'static str, Option<&WriterSchema>)> {
        vec![
            ("schema", self.schema.as_deref()),
            ("key_schema", self.key_schema.as_deref()),
        ]
    }

    fn dead_letter_sink(
        &self,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Box<dyn Sink>, Problem> {
        let (layout, body) = (Layout::of_dead_letters(), |_: &[usize]| {
            Ok(Body::DeadLetter)
        });
        Ok(Box::new(KafkaSink::plan(
            self, key, &layout, context, body,
        )?))
    }

    fn dead_letter_source(
        &self,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Box<dyn Source>, Problem> {
        Ok(Box::new(dead_letter::source(self, key, context)?))
    }

    fn transactional_sinks(
        &self,
        sinks: &[(Key, &dyn Sink)],
        context: BuildContext<'_>,
    ) -> Result<TransactionalSinks, Problem> {
        let cluster = SinkCluster::plan(&own_sinks(sinks), context)?;
        Ok(TransactionalSinks::OfSource(Box::new(cluster)))
    }

    fn source_overlap(
        &self,
        key: &Key,
        _: Option<&Layout>,
        context: BuildContext<'_>,
    ) -> Option<SourceOverlap> {
        let source: &KafkaSourceConfig = source_keys(context.manifest)?;
        let Setting::Constant(topic) = &self.topic else {
            return None;
        };
        let topic = topic_name(constant_value(topic)).ok()?;
        let selection = TopicSelection::plan(source, key).ok()?;
        let brokers = self.brokers.each();
        let is_same_cluster = source.brokers.each().iter().any(|it| brokers.contains(it));
        let cause = "the source's `pattern` matches this topic, so records would go round for ever";
        (is_same_cluster && selection.matches(&topic)).then(|| SourceOverlap {
            problem: (key.join("topic").problem(cause))
                .fix("narrow `pattern`, or rename the topic"),
            // Naming the sink's topic in `topics` is deliberate. A pattern may match it by accident.
            allows_records: !selection.is_pattern(),
        })
    }
}
