//! A connector's section of a manifest, whose keys only that connector knows.

use std::{any::Any, fmt, sync::Arc};

use crate::SchemaFile;

/// The parsed keys of a source or a sink.
#[derive(Clone)]
pub struct ConnectorConfig {
    kind: &'static str,
    keys: Arc<dyn Any + Send + Sync>,
    /// A sink's schema files, each with the name of its key.
    pub schema_files: Vec<(&'static str, SchemaFile)>,
}

impl ConnectorConfig {
    pub fn new(kind: &'static str, keys: impl Any + Send + Sync) -> Self {
        let keys = Arc::new(keys);
        Self {
            kind,
            keys,
            schema_files: Vec::new(),
        }
    }

    /// The section's `type`, such as `kafka`.
    pub fn kind(&self) -> &'static str {
        self.kind
    }

    /// The value given to [`Self::new`], if it is a `T`.
    pub fn keys<T: Any>(&self) -> Option<&T> {
        self.keys.downcast_ref()
    }
}

impl fmt::Debug for ConnectorConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind)
    }
}
