//! The RocketMQ source: its descriptor, and how it joins its group.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use weir_core::{
    ConnectorError, Identity, ReadOptions, RowFailure, Source, SourceDescriptor, SourceReader,
    lock,
    records::{ColumnBuilder, Field, FieldType, Records, Value},
};
use weir_manifest::{Key, Problem, Start, within};

use super::{
    client::{cluster::Cluster, rpc::Client},
    config::{Model, RocketmqSourceConfig},
    consumer::{
        ALL_TAGS, GroupMember, GroupReader, QueueProgress, ReceivedMessage, Subscription,
        decompress, parse_tags,
    },
    fields,
};
use crate::common::{BuildContext, message::Message, restore::rewrite_bodies};

pub(super) struct RocketmqSource {
    descriptor: SourceDescriptor,
    cluster: Arc<Cluster>,
    subscription: Subscription,
    max_reconsume: usize,
    /// Stop at the offsets where the queues ended when the source connected.
    pub is_redrive: bool,
    progress: Arc<Mutex<QueueProgress>>,
}

impl RocketmqSource {
    pub fn plan(
        config: &RocketmqSourceConfig,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Self, Problem> {
        within(key, "max_reconsume", config.max_reconsume.0, 0..=1_000_000)?;
        let cluster = Cluster::plan(config.shared(), key, context)?;
        let expression = config.tags.as_deref().unwrap_or(ALL_TAGS);
        if expression.contains("||") && expression.split("||").any(|it| it.trim() == ALL_TAGS) {
            return Err(key
                .join("tags")
                .problem("`*` cannot stand among tags")
                .fix("write it alone, or leave it out"));
        }
        let subscription = Subscription {
            group: cluster.group.clone(),
            tags: parse_tags(expression),
            model: config.model,
            start: config.start,
        };
        let mut source = Self::new(cluster, subscription, context);
        source.descriptor.lists_partitions = true;
        source.max_reconsume = config.max_reconsume.0;
        Ok(source)
    }

    pub fn new(cluster: Cluster, subscription: Subscription, context: BuildContext<'_>) -> Self {
        let is_clustering = subscription.model == Model::Clustering;
        let descriptor = SourceDescriptor {
            description: cluster.describe(),
            dead_letter_fields: ReceivedMessage::fields(),
            position_unit: "offset",
            identity: Identity::MessageId,
            can_reject: is_clustering,
            stores_position: !is_clustering,
            unsettled_note: match (is_clustering, context.has_checkpoint) {
                (true, _) => "stays beyond the group's offset, and is read again",
                (false, true) => "stays beyond the checkpoint, and is read again",
                (false, false) => {
                    "stays in the topic, which without `--state` is read from `start`"
                }
            },
            ..fields::descriptor()
        };
        Self {
            descriptor,
            cluster: cluster.into(),
            subscription,
            max_reconsume: 0,
            is_redrive: false,
            progress: Arc::default(),
        }
    }
}

#[async_trait]
impl Source for RocketmqSource {
    fn descriptor(&self) -> &SourceDescriptor {
        &self.descriptor
    }

    async fn connect(
        &mut self,
        options: &ReadOptions,
    ) -> Result<Box<dyn SourceReader>, ConnectorError> {
        let mut position = None;
        // Brokers keep no offsets for a broadcasting group.
        if self.subscription.model == Model::Broadcasting {
            let identity = format!("rocketmq:{}", self.cluster.topic);
            let saved = position
                .insert(options.positions.open(&identity).await?)
                .get()
                .unwrap_or_default();
            let settled = &mut lock(&self.progress).settled;
            // A transaction may have been rolled back.
            if settled.is_empty() || options.transactions.is_some() {
                *settled = saved;
            }
        }
        let member = GroupMember::new(
            Client::new(self.cluster.clone()),
            self.subscription.clone(),
            self.progress.clone(),
            options,
        );
        member.check_consistency().await?;
        if self.subscription.start == Start::Latest {
            member.skip_backlog().await?;
        }
        let reader = GroupReader::start(
            member,
            options,
            position,
            self.max_reconsume,
            self.is_redrive,
        )
        .await?;
        // Save where a broadcast starts, before anything is read.
        options.positions.save().await?;
        // From now on, a queue without an offset is newer than the step, so it is read whole.
        self.subscription.start = Start::Earliest;
        tracing::info!("joined group `{}`", self.subscription.group);
        Ok(Box::new(reader))
    }

    /// Decompresses the bodies that dead letters stored compressed, because that failed the first
    /// time.
    fn restore_fields(&self, stored: &Records, fields: &[Field]) -> (Records, Vec<RowFailure>) {
        let column = |name: &str| {
            self.descriptor
                .dead_letter_fields
                .iter()
                .position(|it| it.name == name)
                .expect("the descriptor lists the field")
        };
        let (message, compression) = (column("message"), column("compression"));
        let (rows, limit) = (stored.rows(), self.cluster.config.max_message_size);
        let (mut columns, defects) = rewrite_bodies(stored, message, |row, body| {
            match stored.value(compression, row) {
                Value::String(compression) => decompress(body, compression, limit).map(Some),
                _ => Ok(None),
            }
        });
        columns[compression] =
            ColumnBuilder::collect(FieldType::String, (0..rows).map(|_| Value::Null));
        (
            self.descriptor.pick(&Records::new(rows, columns), fields),
            defects,
        )
    }
}
