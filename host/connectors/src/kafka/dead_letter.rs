//! The redrive source for dead letters in a topic.

use weir_manifest::{Constant, Key, Problem, Setting};

use super::{
    config::{KafkaSinkConfig, KafkaSourceConfig},
    consumer::TopicSelection,
    source::{ConsumerOptions, KafkaSource},
    start::Start,
};
use crate::common::{BuildContext, source_keys};

/// Records cannot be deleted from a topic, so the offsets of a separate group, `GROUP.redrive`, mark
/// the dead letters that have been redriven.
pub(super) fn source(
    config: &KafkaSinkConfig,
    key: &Key,
    context: BuildContext<'_>,
) -> Result<KafkaSource, Problem> {
    let Setting::Constant(Constant::Text(topic)) = &config.topic else {
        return Err(key
            .join("topic")
            .problem("a redrive needs the topic's name"));
    };
    let group = source_keys::<KafkaSourceConfig>(context.manifest).and_then(|it| it.group.clone());
    let options = ConsumerOptions {
        selection: TopicSelection::Topics([topic.clone()].into()),
        group: format!("{}.redrive", group.unwrap_or_else(|| context.full_name())),
        start: Start::Earliest,
        read_committed: true,
        is_redrive: true,
    };
    KafkaSource::plan(options, &config.shared(), key, context)
}
