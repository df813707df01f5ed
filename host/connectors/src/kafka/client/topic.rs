//! Checks that a topic has a legal name, exists, and may be used.

use rdkafka::{error::RDKafkaErrorCode as Code, metadata::Metadata};
use weir_core::{ConnectorError, records::Value};

use super::{errors::denied, ffi::AclOperation};

/// Ends the name of every topic that holds a step's state.
pub(crate) const CHANGELOG_SUFFIX: &str = ".weir-state";

/// Validates a topic's name. An error completes a sentence about the value.
pub(crate) fn topic_name(value: Value<'_>) -> Result<String, String> {
    let is_legal = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
    let name = value.to_bytes();
    match (1..=249).contains(&name.len()) && name.iter().all(is_legal) {
        true => Ok(name.iter().copied().map(char::from).collect()),
        false => {
            Err("is not a topic's name: 1 to 249 letters, digits, `.`, `_` and `-`".to_owned())
        }
    }
}

pub(crate) fn topic_error(metadata: &Metadata, name: &str) -> Option<Code> {
    match metadata.topics().iter().find(|topic| topic.name() == name) {
        Some(topic) => topic.error().map(Code::from),
        None => Some(Code::UnknownTopicOrPartition),
    }
}

/// Classifies the error in a topic's metadata, for a client that needs `operation`.
pub(crate) fn check_topic(
    name: &str,
    error: Option<Code>,
    operation: AclOperation,
) -> Result<(), ConnectorError> {
    match error {
        None => Ok(()),
        Some(Code::TopicAuthorizationFailed) => {
            Err(denied(&format!("{operation:?}"), "topic", &[name]))
        }
        Some(Code::UnknownTopicOrPartition) => Err(ConnectorError::Transient(format!(
            "topic `{name}` does not exist; create it, or check its name"
        ))),
        Some(code) => Err(ConnectorError::Transient(format!("topic `{name}`: {code}"))),
    }
}
