//! Schemas as text, and schema registries.
//!
//! `text` is a schema with the others that it refers to. `registry` is what a registry's client
//! implements, `wire` the prefix by which a body names its schema, and `cache` holds the decoders
//! of the schemas that bodies have named.

mod cache;
mod registry;
mod text;
pub(crate) mod wire;

pub use cache::HeldSchemas;
pub(crate) use cache::{RecentSchema, WriterSchemas};
pub use registry::{Answer, RegisteredSchema, RegistryLink, SchemaRegistry};
pub use text::{SchemaDocument, SchemaFormat, SchemaText};
