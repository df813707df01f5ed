//! Which topics a source reads. Weir matches a pattern itself, because librdkafka's regex dialect
//! depends on the C library or, with `group.protocol = "consumer"`, on the broker.

use std::{collections::BTreeSet, fmt};

use rdkafka::{consumer::Consumer, metadata::Metadata};
use regex::Regex;
use weir_core::{ConnectorError, records::Value};
use weir_manifest::{Key, Problem};

use super::context::KafkaConsumer;
use crate::kafka::{
    client::{
        cluster::REQUEST_TIMEOUT,
        ffi,
        topic::{CHANGELOG_SUFFIX, topic_name},
    },
    config::KafkaSourceConfig,
};

#[derive(Clone)]
pub(crate) enum TopicSelection {
    Topics(BTreeSet<String>),
    Pattern { text: String, anchored: Regex },
}

impl TopicSelection {
    pub fn plan(config: &KafkaSourceConfig, key: &Key) -> Result<Self, Problem> {
        match (&config.topics, &config.pattern) {
            (Some(topics), None) if !topics.each().is_empty() => {
                let names = topics.each().into_iter().map(|name| {
                    topic_name(Value::String(name)).map_err(|cause| {
                        let problem = key.join("topics").problem(format!("`{name}` {cause}"));
                        problem.fix("a regular expression goes in `pattern`")
                    })
                });
                Ok(Self::Topics(names.collect::<Result<_, _>>()?))
            }
            (None, Some(text)) => {
                let anchored = Regex::new(text).and_then(|_| Regex::new(&format!("^(?:{text})$")));
                let anchored = anchored.map_err(|error| {
                    (key.join("pattern"))
                        .problem(format!("this is not a regular expression: {error}"))
                })?;
                let text = text.clone();
                Ok(Self::Pattern { text, anchored })
            }
            _ => Err(key
                .problem("the source needs either topic names or a pattern")
                .fix("set either `topics` or `pattern`")),
        }
    }

    pub fn is_pattern(&self) -> bool {
        matches!(self, Self::Pattern { .. })
    }

    pub fn matches(&self, topic: &str) -> bool {
        match self {
            Self::Topics(names) => names.contains(topic),
            Self::Pattern { anchored, .. } => {
                anchored.is_match(topic) && !topic.ends_with(CHANGELOG_SUFFIX)
            }
        }
    }

    /// The matching topics in the whole cluster's metadata, except Kafka's internal ones. This
    /// blocks the thread.
    pub fn matching_topics(
        &self,
        all: &Metadata,
        consumer: &KafkaConsumer,
    ) -> Result<Vec<String>, ConnectorError> {
        let names = all.topics().iter().map(|it| it.name());
        let mut names: BTreeSet<&str> = names.filter(|name| self.matches(name)).collect();
        let reserved = Vec::from_iter(names.iter().copied().filter(|it| it.starts_with("__")));
        let reserved = ffi::describe(consumer.client(), &reserved, false, REQUEST_TIMEOUT);
        for topic in reserved.map_err(|code| ConnectorError::Transient(code.to_string()))? {
            if topic.is_internal || topic.error.is_some() {
                names.remove(&*topic.name);
            }
        }
        Ok(names.into_iter().map(str::to_owned).collect())
    }
}

impl fmt::Display for TopicSelection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Topics(names) => {
                let plural = if names.len() == 1 { "" } else { "s" };
                let names = Vec::from_iter(names.iter().map(String::as_str));
                write!(f, "topic{plural} `{}`", names.join("`, `"))
            }
            Self::Pattern { text, .. } => write!(f, "the topics that match `{text}`"),
        }
    }
}
