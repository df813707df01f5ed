//! What the client of a schema registry implements.

use std::sync::Arc;

use async_trait::async_trait;
use weir_core::ConnectorError;
use weir_manifest::{Decode, SubjectVersion};

use super::text::SchemaText;

/// An error is the registry's fault, and no message's. `None` if it has no such schema.
pub type Answer<T> = Result<Option<T>, ConnectorError>;

pub struct RegisteredSchema {
    pub id: u32,
    /// An error says why the schema cannot be used, and completes the sentence "the schema ...".
    pub text: Result<SchemaText, String>,
}

/// Each method makes one attempt.
#[async_trait]
pub trait SchemaRegistry: Send + Sync {
    async fn by_id(&self, id: u32) -> Answer<RegisteredSchema>;

    async fn by_subject(&self, subject: &str, version: SubjectVersion) -> Answer<RegisteredSchema>;

    /// The id of `schema` in `subject`. If it is not there, it is added if `may_add`.
    async fn id_of(&self, subject: &str, schema: &SchemaText, may_add: bool) -> Answer<u32>;
}

/// What [`Decode::link`] holds.
pub struct RegistryLink {
    pub registry: Arc<dyn SchemaRegistry>,
    /// The schema of the subject that records are read as.
    pub reader: Option<SchemaText>,
}

impl RegistryLink {
    pub(crate) fn of(config: &Decode) -> Option<&Self> {
        config.link.as_ref()?.downcast_ref()
    }
}
