//! The step manifest: its types, how it is read, and how its problems are shown.

pub mod amqp;
mod document;
mod fields;
pub mod file;
mod grants;
pub mod kafka;
mod problem;
mod report;
mod step;
mod tls;
mod validate;
mod values;
mod variables;

pub use document::Document;
pub use fields::{DecimalSeparator, FieldRule, FieldType};
pub use grants::{Allow, DirGrant, HttpGrant, Network, Origin};
pub use problem::{Key, Problem, suggest};
pub use report::Severity;
pub use step::{
    Abort, Ack, Batch, Child, Discard, Downstream, Errors, Instance, Manifest, Replay, Source,
    Stop, Target, Then,
};
pub use tls::{Tls, TlsVersion};
pub use values::{
    BodyFormat, Constant, Count, FieldName, Period, Secret, Setting, Shorthand, Size,
};

/// The JSON Schema of a step manifest.
pub fn schema() -> schemars::Schema {
    schemars::schema_for!(Manifest)
}
