//! `type = "kafka"`, on librdkafka.

mod cluster;
mod columns;
mod confine;
mod leases;
mod poller;
mod record;
mod sink;
mod source;

use weir_pipeline::records::Value;

pub(crate) use self::{
    sink::sink,
    source::{dead_letters, fields_on_offer, source},
};

/// An error finishes a sentence about the value.
fn topic_name(value: Value<'_>) -> Result<String, String> {
    let name = String::from_utf8_lossy(&value.to_bytes()).into_owned();
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    match (1..=249).contains(&name.len()) && name.chars().all(is_legal) {
        true => Ok(name),
        false => {
            Err("is not a topic's name: 1 to 249 letters, digits, `.`, `_` and `-`".to_owned())
        }
    }
}
