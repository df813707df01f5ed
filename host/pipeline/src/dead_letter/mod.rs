//! Turns failed messages into dead letters, and dead letters back into messages.

mod encoder;
mod record;
mod redriven;
mod source;

pub(crate) use encoder::{DeadLetterEncoder, to_records};
pub(crate) use record::RecordTarget;
pub(crate) use source::RedriveSource;
