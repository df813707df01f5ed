//! The changelog's name, and the librdkafka properties of each client.

use sha2::{Digest, Sha256};
use weir_core::ChangelogInfo;
use weir_manifest::{Key, Problem};

use crate::kafka::{
    client::{cluster::Cluster, topic::CHANGELOG_SUFFIX},
    consumer::{ConsumerGroup, TopicSelection},
};

/// The largest record batch: a value of 1 MiB, its key, and their framing.
pub(crate) const MAX_RECORD_BYTES: u64 = (1 << 20) + (64 << 10);

/// Leaves room for a hash and the suffix in a topic's 249 characters.
const MAX_STEM: usize = 200;

pub(super) const MEMBER_PREFIX: &str = "weir-state-";

const STRATEGY: &str = "partition.assignment.strategy";
const STICKY: &str = "cooperative-sticky";

/// A fetched record takes some 400 bytes beside its own, so a backlog of short ones would otherwise
/// take as much memory as the state's cache.
const SMALLER_PREFETCH: [(&str, &str); 2] = [
    ("queued.min.messages", "50000"),
    ("max.partition.fetch.bytes", "262144"),
];

/// A consumer group that keeps state.
#[derive(Clone)]
pub(crate) struct StatefulGroup {
    pub(super) group: ConsumerGroup,
    /// The changelog.
    pub(super) topic: String,
    pub(super) is_partitioned: bool,
    /// Names this host's transactional id. It lasts through reconnections, so that each connection
    /// ends the transaction of the one before.
    pub(super) writer: u64,
    /// The sinks keep the state and the offsets.
    pub(super) is_external: bool,
}

impl StatefulGroup {
    pub fn plan(
        group: &ConsumerGroup,
        tenant: Option<&str>,
        follows_key: bool,
        is_external: bool,
        key: &Key,
    ) -> Result<Self, Problem> {
        if (group.cluster.config.get(STRATEGY)).is_some_and(|it| it != STICKY) {
            let problem =
                format!("a step with state always uses `{STICKY}`, which moves the least");
            let key = key.join("properties").join(STRATEGY);
            return Err(key.problem(problem).fix("remove it"));
        }
        let is_one_topic = matches!(&group.selection, TopicSelection::Topics(it) if it.len() == 1);
        Ok(Self {
            group: ConsumerGroup {
                keeps_state: true,
                ..group.clone()
            },
            topic: changelog_name(&group.name, tenant),
            is_partitioned: follows_key && is_one_topic,
            writer: fastrand::u64(..),
            is_external,
        })
    }

    pub fn info(&self) -> ChangelogInfo {
        ChangelogInfo {
            description: format!("topic `{}`", self.topic),
            is_partitioned: self.is_partitioned,
        }
    }

    /// The member's `client.id`, which shows the group's other members what it reads.
    pub(super) fn member_name(&self) -> String {
        let what = format!("{} {}", self.group.selection, self.is_partitioned);
        format!("{MEMBER_PREFIX}{:.8x}", Sha256::digest(what))
    }

    pub(super) fn member(&self) -> Cluster {
        let mut cluster = self.group.cluster.clone();
        if cluster.config.get("client.id") == Some("weir") {
            cluster.config.set("client.id", self.member_name());
        }
        if self.group.is_classic {
            cluster.config.set(STRATEGY, STICKY);
        }
        // It asks where partitions end, open transactions included.
        cluster.config.set("isolation.level", "read_uncommitted");
        cluster.config.set("allow.auto.create.topics", "false");
        cluster
    }

    /// For a consumer that picks its own partitions, and never joins the group.
    pub(super) fn fetcher(&self) -> ConsumerGroup {
        let mut group = self.group.clone();
        for name in [
            "group.instance.id",
            "group.protocol",
            "group.remote.assignor",
        ] {
            group.cluster.config.remove(name);
        }
        for (name, value) in SMALLER_PREFETCH {
            if group.cluster.config.get(name).is_none() {
                group.cluster.config.set(name, value);
            }
        }
        group
    }

    pub(super) fn restorer(&self) -> ConsumerGroup {
        let mut group = self.fetcher();
        let config = &mut group.cluster.config;
        config.set("isolation.level", "read_committed");
        config.set("auto.offset.reset", "error");
        // A follower may not have the last commit yet.
        config.remove("client.rack");
        // A restore ends at the first empty fetch, so that must not wait for records.
        config.set("enable.partition.eof", "true");
        config.set("fetch.wait.max.ms", "5");
        group
    }

    pub(super) fn admin(&self) -> Cluster {
        let mut cluster = self.fetcher().cluster;
        cluster.config.set("allow.auto.create.topics", "false");
        cluster
    }

    pub(super) fn writer(&self) -> Cluster {
        let mut cluster = self.admin();
        let config = &mut cluster.config;
        if config.get("transaction.timeout.ms").is_none() {
            config.set("transaction.timeout.ms", "20000");
        }
        config.set("message.max.bytes", MAX_RECORD_BYTES.to_string());
        config.set("queue.buffering.max.kbytes", "16384");
        cluster
    }
}

/// `GROUP.weir-state`, after the tenant's name unless the group's starts with that.
pub(crate) fn changelog_name(group: &str, tenant: Option<&str>) -> String {
    let prefix = tenant.map(|it| format!("{it}.")).unwrap_or_default();
    let full = format!("{prefix}{}", group.strip_prefix(&prefix).unwrap_or(group));
    let legal = |it: char| match it.is_ascii_alphanumeric() || "._-".contains(it) {
        true => it,
        false => '-',
    };
    let mut stem = String::from_iter(full.chars().map(legal).take(MAX_STEM));
    if stem != full {
        stem = format!("{stem}-{}", hex::encode(&Sha256::digest(&full)[..4]));
    }
    stem + CHANGELOG_SUFFIX
}

#[cfg(test)]
mod tests {
    use weir_core::records::Value;

    use super::changelog_name;
    use crate::kafka::client::topic::topic_name;

    #[test]
    fn a_tenants_changelog_carries_its_name_once() {
        assert_eq!(changelog_name("visits", None), "visits.weir-state");
        for group in ["visits", "acme.visits"] {
            let name = changelog_name(group, Some("acme"));
            assert_eq!(name, "acme.visits.weir-state");
        }
        let name = changelog_name("other.visits", Some("acme"));
        assert_eq!(name, "acme.other.visits.weir-state");
    }

    #[test]
    fn groups_that_no_topic_could_be_named_after_get_distinct_legal_names() {
        let long = "x".repeat(300);
        let groups = ["a b", "a/b", "a-b", "aéb", &long, &long[1..]];
        let names = groups.map(|it| changelog_name(it, None));
        for (index, name) in names.iter().enumerate() {
            assert!(topic_name(Value::String(name)).is_ok(), "{name}");
            assert!(!names[..index].contains(name), "{name}");
        }
    }
}
