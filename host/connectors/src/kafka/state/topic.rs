//! Creates the changelog topic, and checks an existing one.

use std::time::Duration;

use futures::executor::block_on;
use rdkafka::{
    ClientContext,
    admin::{
        AdminClient, AdminOptions, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
    },
    error::RDKafkaErrorCode as Code,
};
use tokio_util::sync::CancellationToken;
use weir_core::ConnectorError;

use super::settings::{MAX_RECORD_BYTES, StatefulGroup};
use crate::kafka::{
    client::{
        cluster::REQUEST_TIMEOUT,
        errors::{denied, transient},
        ffi::{self, AclOperation, TopicDescription, TopicId},
        threads::{Detached, retry},
    },
    login::LoggedIn,
};

/// The newest segment is never compacted, so a restore reads all of it.
const SEGMENT_BYTES: u64 = 64 << 20;

const CREATE_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
pub(super) struct ChangelogTopic {
    pub id: Option<TopicId>,
    pub partitions: u32,
    /// How long tombstones are kept, in milliseconds.
    pub delete_retention: i64,
}

struct Quiet;

impl ClientContext for Quiet {}

/// A short-lived client. All its methods block the thread.
pub(super) struct TopicAdmin<'a> {
    client: Detached<LoggedIn<AdminClient<Quiet>>>,
    name: &'a str,
    cancelled: &'a CancellationToken,
}

impl<'a> TopicAdmin<'a> {
    pub fn open(
        settings: &'a StatefulGroup,
        cancelled: &'a CancellationToken,
    ) -> Result<Self, ConnectorError> {
        let (cluster, name) = (settings.admin(), &*settings.topic);
        let client = cluster.create::<_, AdminClient<_>>(Quiet, cancelled)?;
        let client = Detached::new(client);
        let errors = cluster.errors("the source");
        cluster.metadata(client.inner(), Some(name), &errors, cancelled, || {})?;
        Ok(Self {
            client,
            name,
            cancelled,
        })
    }

    /// `None` if the topic does not exist.
    pub fn describe(&self) -> Result<Option<TopicDescription>, ConnectorError> {
        let name = self.name;
        let found = ffi::describe(self.client.inner(), &[name], true, REQUEST_TIMEOUT);
        let found = found.map_err(|code| ConnectorError::Transient(code.to_string()))?;
        match found.first().and_then(|it| it.error) {
            None => Ok(found.into_iter().next()),
            Some(Code::UnknownTopicOrPartition) => Ok(None),
            Some(Code::TopicAuthorizationFailed) => Err(ConnectorError::Permanent(format!(
                "the login has no right on topic `{name}`, which holds the step's state; grant it \
                 Create, Read, Write and DescribeConfigs in the cluster's ACLs"
            ))),
            Some(code) => Err(ConnectorError::Transient(format!("topic `{name}`: {code}"))),
        }
    }

    pub fn create(&self, partitions: u32) -> Result<TopicDescription, ConnectorError> {
        let name = self.name;
        let (record, segment) = (MAX_RECORD_BYTES.to_string(), SEGMENT_BYTES.to_string());
        let mut topic = NewTopic::new(name, partitions as i32, TopicReplication::Fixed(-1));
        topic.config = vec![
            ("cleanup.policy", "compact"),
            ("max.message.bytes", &record),
            ("segment.bytes", &segment),
        ];
        let created = block_on(self.client.create_topics([&topic], &options()));
        let configs = (topic.config.iter()).map(|(key, value)| format!(" --config {key}={value}"));
        let command = format!(
            "kafka-topics.sh --create --topic {name} --partitions {partitions}{}",
            String::from_iter(configs)
        );
        match created.map_err(transient)?.pop() {
            Some(Err((_, Code::TopicAlreadyExists))) => {}
            Some(Err((_, code))) => return Err(self.refusal(code, "Create", &command)),
            _ => tracing::info!("the source: created topic `{name}` for the step's state"),
        }
        self.wait_for(1)
    }

    pub fn grow(&self, partitions: u32) -> Result<TopicDescription, ConnectorError> {
        let name = self.name;
        let more = NewPartitions::new(name, partitions as usize);
        let grown = block_on(self.client.create_partitions([&more], &options()));
        if let Some(Err((_, code))) = grown.map_err(transient)?.pop() {
            let command =
                format!("kafka-topics.sh --alter --topic {name} --partitions {partitions}");
            return Err(self.refusal(code, "Alter", &command));
        }
        self.wait_for(partitions)
    }

    fn refusal(&self, code: Code, right: &str, command: &str) -> ConnectorError {
        let name = self.name;
        match code {
            Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed => {
                ConnectorError::Permanent(format!(
                    "the login lacks the right {right} on topic `{name}`, which holds the step's \
                     state; grant it in the cluster's ACLs, or run `{command}`"
                ))
            }
            Code::PolicyViolation | Code::InvalidConfig | Code::InvalidTopic => {
                ConnectorError::Permanent(format!(
                    "the cluster refuses topic `{name}`, which holds the step's state ({code}); \
                     run `{command}` with the settings that the cluster requires"
                ))
            }
            _ => ConnectorError::Transient(format!("topic `{name}`: {code}")),
        }
    }

    /// Brokers learn of a change a little after the controller has confirmed it.
    fn wait_for(&self, partitions: u32) -> Result<TopicDescription, ConnectorError> {
        retry(self.cancelled, || {
            let found = self.describe()?.filter(|it| it.partitions >= partitions);
            found.ok_or_else(|| self.not_ready())
        })
    }

    fn not_ready(&self) -> ConnectorError {
        ConnectorError::Transient(format!("topic `{}` is not ready yet", self.name))
    }

    /// Checks the login's rights, and the settings without which the topic would lose state.
    pub fn check(
        &self,
        topic: &TopicDescription,
        will_write: bool,
    ) -> Result<ChangelogTopic, ConnectorError> {
        use AclOperation::{DescribeConfigs, Read, Write};
        let name = self.name;
        let mut rights = [Read, DescribeConfigs]
            .into_iter()
            .chain(will_write.then_some(Write));
        if let Some(right) = rights.find(|&it| topic.denies(it)) {
            return Err(denied(&format!("{right:?}"), "topic", &[name]));
        }
        let config = retry(self.cancelled, || {
            let resource = ResourceSpecifier::Topic(name);
            let found = block_on(self.client.describe_configs([&resource], &options()));
            let found = found.map_err(transient)?.pop().and_then(Result::ok);
            (found.filter(|it| !it.entries.is_empty())).ok_or_else(|| self.not_ready())
        })?;
        let text = |key| config.get(key).and_then(|it| it.value.as_deref());
        let number = |key| text(key).and_then(|it| it.parse::<i64>().ok());
        let unfit = |cause: &str, setting: &str| {
            Err(ConnectorError::Permanent(format!(
                "topic `{name}`, which holds the step's state, {cause}; run `kafka-configs.sh \
                 --alter --topic {name} --add-config {setting}`"
            )))
        };
        if will_write && text("cleanup.policy") != Some("compact") {
            return unfit("would delete old records", "cleanup.policy=compact");
        }
        if will_write && number("max.message.bytes").is_some_and(|it| it < MAX_RECORD_BYTES as i64)
        {
            let setting = format!("max.message.bytes={MAX_RECORD_BYTES}");
            return unfit("would refuse a large entry", &setting);
        }
        Ok(ChangelogTopic {
            id: topic.id,
            partitions: topic.partitions,
            delete_retention: number("delete.retention.ms").unwrap_or(0),
        })
    }
}

fn options() -> AdminOptions {
    let options = AdminOptions::new().request_timeout(Some(CREATE_TIMEOUT));
    options.operation_timeout(Some(CREATE_TIMEOUT))
}
