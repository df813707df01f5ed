//! Exactly-once delivery to topics of the source's own cluster. One producer writes for all sinks, and
//! commits their records with the group's offsets.
//!
//! The group's coordinator refuses offsets from a member whose partitions have moved, and that fails
//! the whole transaction. A step with state commits through its changelog, on this same producer.

use std::{
    any::Any,
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use tokio::time::timeout;
use weir_core::{
    ChangelogAccess, Committed, ConnectorError, Positions, ShardChanges, TransactionalServer,
    Transactions, Written, lock, records::Records,
};
use weir_manifest::{Key, Problem};

use super::{
    client::{
        cluster::Cluster,
        threads::{closed, run_blocking},
    },
    config::KafkaSourceConfig,
    consumer::Membership,
    producer::{Commit, ProducerSettings, TransactionalProducer},
    sink::KafkaSink,
    state::{MAX_RECORD_BYTES, changelog_name},
};
use crate::common::{BuildContext, source_keys};

/// Readers wait this long for the transaction of a host that was killed.
const TRANSACTION_TIMEOUT_MS: &str = "10000";

/// It must be below the transaction's timeout. The writer flushes long before.
const LINGER_MS: &str = "500";

const SAME_CLUSTER: &str = "a Kafka transaction can hold only the offsets of the same cluster";

#[derive(Clone)]
pub(super) struct SinkCluster {
    cluster: Cluster,
    sinks: Vec<Arc<ProducerSettings>>,
    /// The two parts of the transactional id. It lasts through reconnections, so that each connection
    /// ends the transaction of the one before.
    id: (String, u64),
}

impl SinkCluster {
    pub fn plan(sinks: &[(&Key, &KafkaSink)], context: BuildContext<'_>) -> Result<Self, Problem> {
        let Some(source) = source_keys::<KafkaSourceConfig>(context.manifest) else {
            let cause =
                format!("this source cannot be delivered to Kafka exactly once: {SAME_CLUSTER}");
            return Err(Key::new("delivery").problem(cause).fix(
                "write to PostgreSQL or to files; or remove `delivery`, and let the readers drop \
                 repeats by `keep = [\"weir_record_id\"]`",
            ));
        };
        let mut cluster = sinks[0].1.0.cluster.clone();
        for (key, KafkaSink(sink)) in sinks {
            let mut brokers = sink.cluster.brokers.split(',');
            if !brokers.any(|it| source.brokers.each().contains(&it)) {
                let problem = key.join("brokers").problem(SAME_CLUSTER);
                return Err(problem.fix("write the source's `brokers` here, or remove `delivery`"));
            }
            let differs = |&(name, value): &(&str, &str)| match (name, value) {
                // A sink without further settings takes those of the first.
                ("bootstrap.servers" | "message.max.bytes", _) | ("compression.type", "none") => {
                    false
                }
                // `value` is masked if it is a secret.
                _ => cluster.config.get(name) != sink.cluster.config.get(name),
            };
            let property = sink.cluster.config.config_map().into_iter().find(differs);
            let login = (sink.cluster.has_other_tokens(&cluster)).then(|| "login".to_owned());
            if let Some(other) = login.or(property.map(|(name, _)| format!("`{name}`"))) {
                return Err(key
                    .problem(format!("one producer writes for all sinks, and this one has another {other}"))
                    .fix("give it the login, `tls`, `compression` and `properties` of the first sink"));
            }
        }
        let has_state = context.manifest.has_state();
        let limits = sinks.iter().map(|it| it.1.0.max_message_size.0 as u64);
        let largest = limits.chain(has_state.then_some(MAX_RECORD_BYTES)).max();
        if has_state
            && cluster
                .number("batch.size")
                .is_ok_and(|it| it > MAX_RECORD_BYTES)
        {
            // The changelog takes no larger batch.
            cluster
                .config
                .set("batch.size", MAX_RECORD_BYTES.to_string());
        }
        let config = &mut cluster.config;
        config.set("message.max.bytes", largest.unwrap_or_default().to_string());
        config
            .remove("message.timeout.ms")
            .set("linger.ms", LINGER_MS);
        // A commit to the changelog needs the offset of its last record.
        config.set("delivery.report.only.error", (!has_state).to_string());
        if config.get("transaction.timeout.ms").is_none() {
            config.set("transaction.timeout.ms", TRANSACTION_TIMEOUT_MS);
        }
        let group = source.group.clone().unwrap_or_else(|| context.full_name());
        Ok(Self {
            cluster,
            sinks: sinks.iter().map(|it| it.1.0.clone()).collect(),
            id: (changelog_name(&group, context.tenant), fastrand::u64(..)),
        })
    }
}

#[async_trait]
impl TransactionalServer for SinkCluster {
    fn description(&self) -> String {
        format!("the cluster at {}", self.cluster.brokers)
    }

    async fn connect(
        &self,
        _: Option<ChangelogAccess>,
    ) -> Result<Arc<dyn Transactions>, ConnectorError> {
        let Self { cluster, sinks, id } = self.clone();
        for sink in &sinks {
            sink.encoder.prepare().await?;
        }
        let open =
            move |stop: &_| TransactionalProducer::open(cluster, (&id.0, id.1), &sinks, stop);
        Ok(Arc::new(ClusterTransactions {
            producer: Arc::new(run_blocking(open).await?),
            member: Mutex::default(),
        }))
    }
}

pub(super) struct ClusterTransactions {
    pub producer: Arc<TransactionalProducer>,
    /// The consumer of a step without state, once that has connected.
    pub member: Mutex<Option<Membership>>,
}

impl ClusterTransactions {
    /// `None` if the sinks are not Kafka's.
    pub fn of(transactions: &Arc<dyn Transactions>) -> Option<&Self> {
        (&**transactions as &dyn Any).downcast_ref()
    }

    /// Fails unless the sinks are on the cluster with this id. This blocks the thread.
    pub fn check_cluster(&self, id: Option<String>) -> Result<(), ConnectorError> {
        match id.zip(self.producer.cluster_id()) {
            Some((source, sinks)) if source != sinks => Err(ConnectorError::Permanent(format!(
                "the sinks are on another cluster, and {SAME_CLUSTER}; check `brokers`"
            ))),
            _ => Ok(()),
        }
    }
}

#[async_trait]
impl Transactions for ClusterTransactions {
    async fn write(&self, records: Vec<Records>) -> Result<Written, ConnectorError> {
        let producer = self.producer.clone();
        run_blocking(move |_| producer.write(records)).await
    }

    async fn commit(
        &self,
        _: Arc<Vec<ShardChanges>>,
        positions: Positions,
    ) -> Result<Committed, ConnectorError> {
        let member = lock(&self.member).clone().ok_or_else(closed)?;
        // librdkafka waits without a limit while the group's coordinator is down.
        let (producer, limit) = (self.producer.clone(), self.producer.timeout * 2);
        let committing = run_blocking(move |_| {
            producer.commit(&Commit {
                group: member.group(),
                offsets: &member.offsets(positions)?,
                proof: &|| member.proof(),
                add_changes: &|_| Ok(()),
            })
        });
        let late =
            |_| ConnectorError::Transient(format!("a commit has had no answer for {limit:?}"));
        timeout(limit, committing).await.map_err(late)??;
        Ok(Committed::new())
    }
}
