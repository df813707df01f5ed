//! The step and host manifests: their types, how they are read, and how their problems are shown.
//!
//! The keys of each connector are declared beside its code, and reach the parser through [`Registry`].

mod child;
mod connector;
mod decode;
pub mod defaults;
mod document;
mod downstream;
mod fields;
mod grants;
mod host;
mod lookup;
mod problem;
mod registry;
mod report;
mod schema;
mod state;
mod step;
mod tls;
mod validate;
mod values;
mod variables;

pub use child::{Child, Instance};
pub use connector::ConnectorConfig;
pub use decode::{Decode, DecodeFormat};
pub use document::Document;
pub use downstream::{Abort, Discard, Downstream, RECORD_ID, Target};
pub use fields::{DecimalSeparator, FieldRule, FieldType};
pub use grants::{Allow, DirGrant, HttpGrant, Network, Origin};
pub use host::{CompileLimits, Endpoint, HostManifest, ServerTls, Tenant};
pub use lookup::Lookup;
pub use problem::{Key, Problem, suggest, within};
pub use registry::Registry;
pub use report::Severity;
pub use schema::{ReaderSchema, RegistryConfig, SchemaFile, SubjectVersion, WriterSchema};
pub use state::{Dedupe, Late, State, Window};
pub use step::{Ack, Batch, Delivery, Errors, Manifest, Replay, Stop, Then};
pub use tls::{Tls, TlsVersion};
pub use values::{
    BodyFormat, Constant, Count, FieldName, Names, Period, Rate, Secret, Setting, Shorthand, Size,
    Start,
};

/// The JSON Schema of a host manifest.
pub fn host_schema() -> schemars::Schema {
    schemars::schema_for!(HostManifest)
}
