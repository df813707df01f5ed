//! The Kafka source: the consumer's librdkafka properties, and its descriptor.

use async_trait::async_trait;
use weir_core::{
    ChangelogAccess, ChangelogInfo, ConnectorError, Identity, OpenChangelog, ReadOptions,
    RowFailure, Source, SourceDescriptor, SourceReader,
    records::{Field, Records},
};
use weir_manifest::{Constant, Key, Problem};

use super::{
    client::cluster::Cluster,
    config::ClusterKeys,
    consumer::{ConsumerGroup, GroupReader, TopicSelection},
    fields,
    start::Start,
    state::{self, StateReader, StatefulGroup},
};
use crate::common::BuildContext;

/// Defaults for the classic group protocol. With `group.protocol = "consumer"` the broker sets
/// these.
const CLASSIC_DEFAULTS: [(&str, &str); 2] = [
    ("session.timeout.ms", "10000"),
    ("heartbeat.interval.ms", "1000"),
];

const DEFAULTS: [(&str, &str); 5] = [
    ("check.crcs", "true"),
    // With the commit itself, a kill repeats less than 100 ms of finished work.
    ("auto.commit.interval.ms", "75"),
    // How much is prefetched, and how soon a full prefetch queue is checked for room.
    ("queued.max.messages.kbytes", "8192"),
    ("fetch.queue.backoff.ms", "10"),
    ("topic.metadata.refresh.interval.ms", "30000"),
];

/// What to consume, for a step's own source or for a redrive.
pub(super) struct ConsumerOptions {
    pub selection: TopicSelection,
    pub group: String,
    pub start: Start,
    pub read_committed: bool,
    /// Stop at the offsets where the partitions ended when the source connected.
    pub is_redrive: bool,
}

pub(super) struct KafkaSource {
    descriptor: SourceDescriptor,
    group: ConsumerGroup,
    /// Takes the place of `group` for a step with state.
    stateful: Option<StatefulGroup>,
    tenant: Option<String>,
    /// The step delivers exactly once, to something other than Kafka.
    commits_in_sinks: bool,
    /// The source's place in the manifest.
    key: Key,
}

impl KafkaSource {
    pub fn plan(
        options: ConsumerOptions,
        keys: &ClusterKeys,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Self, Problem> {
        if options.group.is_empty() {
            return Err(key.join("group").problem("a group needs a name"));
        }
        let manifest = context.manifest;
        // Nor would it wait for the offsets in a former owner's open transaction.
        if manifest.is_exactly_once() && !options.read_committed {
            let cause = "the step delivers exactly once, and aborted records would be repeats";
            return Err(key.join("read_committed").problem(cause).fix("remove it"));
        }
        let isolation = if options.read_committed {
            "read_committed"
        } else {
            "read_uncommitted"
        };
        let fixed = [
            ("group.id", &*options.group),
            ("isolation.level", isolation),
            // Weir commits only settled offsets itself, in `consumer/commit.rs`.
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            // Even with `start = "latest"`: after an offset expires, the remaining records must be
            // read.
            ("auto.offset.reset", "earliest"),
            (
                "enable.partition.eof",
                if options.is_redrive { "true" } else { "false" },
            ),
        ];
        let protocol = keys.properties.get("group.protocol");
        let is_classic =
            !matches!(protocol, Some(Constant::Text(it)) if it.eq_ignore_ascii_case("consumer"));
        let defaults = match is_classic {
            true => [&DEFAULTS[..], &CLASSIC_DEFAULTS].concat(),
            false => DEFAULTS.into(),
        };
        let cluster = Cluster::plan(keys, &defaults, &fixed, key, context)?;
        let descriptor = SourceDescriptor {
            description: format!("{} on {}", options.selection, cluster.brokers),
            dead_letter_fields: fields::dead_letter_fields(),
            position_unit: "offset",
            unsettled_note: "stays beyond the group's offset, and is read again",
            settles_after_error: true,
            prefetch_can_grow: true,
            has_offsets: true,
            // The time tells a record from that of an earlier topic with the same name.
            identity: Identity::Fields(&["topic", "partition", "offset", "timestamp"]),
            ..fields::descriptor()
        };
        let group = ConsumerGroup {
            cluster,
            name: options.group,
            selection: options.selection,
            start: options.start,
            is_classic,
            is_redrive: options.is_redrive,
            keeps_state: false,
            carry_over: Default::default(),
        };
        Ok(Self {
            descriptor,
            group,
            stateful: None,
            tenant: context.tenant.map(str::to_owned),
            commits_in_sinks: manifest.is_exactly_once()
                && manifest.sinks().any(|it| it.kind() != "kafka"),
            key: key.clone(),
        })
    }
}

#[async_trait]
impl Source for KafkaSource {
    fn descriptor(&self) -> &SourceDescriptor {
        &self.descriptor
    }

    async fn connect(
        &mut self,
        options: &ReadOptions,
    ) -> Result<Box<dyn SourceReader>, ConnectorError> {
        if let Some(stateful) = &mut self.stateful {
            return Ok(Box::new(StateReader::connect(stateful, options).await?));
        }
        let group = self.group.clone();
        let reader = GroupReader::connect(options, move |link| group.run(link)).await?;
        // From now on, a partition without an offset is newer than the step, so it is read whole.
        self.group.start = Start::Earliest;
        Ok(Box::new(reader))
    }

    fn keep_state(&mut self, follows_key: bool) -> Result<Option<ChangelogInfo>, Problem> {
        if self.group.is_redrive {
            return Ok(None);
        }
        let tenant = self.tenant.as_deref();
        let stateful = StatefulGroup::plan(
            &self.group,
            tenant,
            follows_key,
            self.commits_in_sinks,
            &self.key,
        )?;
        // Offsets are committed only together with state.
        self.descriptor.settles_after_error = false;
        Ok(Some(self.stateful.insert(stateful).info()))
    }

    async fn open_changelog(
        &mut self,
        access: ChangelogAccess,
    ) -> Result<Option<OpenChangelog>, ConnectorError> {
        match &self.stateful {
            Some(stateful) => state::open_changelog(stateful, access).await.map(Some),
            None => Ok(None),
        }
    }

    fn restore_fields(&self, stored: &Records, fields: &[Field]) -> (Records, Vec<RowFailure>) {
        let defects = fields::dead_letter_defects(stored, fields);
        (self.descriptor.pick(stored, fields), defects)
    }
}
