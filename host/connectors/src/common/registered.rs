//! Gets a connector's keys back out of a parsed manifest, and builds its source or sink from them.

use std::any::Any;

use weir_core::{
    Checkpoint, Layout, Sink, Source, SourceDescriptor, SourceOverlap, TableSource,
    TransactionalSinks, records::Field,
};
use weir_manifest::{ConnectorConfig, FieldType, Key, Lookup, Manifest, Problem};

use super::{
    connector::{SinkConfig, SourceConfig, WITHOUT_TRANSACTIONS},
    context::BuildContext,
};

/// What the registry stores in a [`ConnectorConfig`].
pub(crate) struct Registered<T: ?Sized> {
    pub keys: Box<T>,
    pub is_confined: bool,
}

impl<T: ?Sized + 'static> Registered<T> {
    fn of(config: &ConnectorConfig) -> &Self {
        config.keys().expect("the registry parsed the manifest")
    }

    /// The keys, unless a tenant is not allowed to use the connector.
    fn admit(&self, kind: &str, key: &Key, is_tenant: bool) -> Result<&T, Problem> {
        if is_tenant && !self.is_confined {
            return Err(key
                .join("type")
                .problem(format!("`{kind}` cannot be confined to a tenant"))
                .fix("run this step with `weir run`"));
        }
        Ok(&self.keys)
    }
}

impl Registered<dyn SinkConfig> {
    pub fn into_config(self, kind: &'static str) -> ConnectorConfig {
        let mut files = Vec::new();
        for (name, schema) in self.keys.schemas() {
            files.extend(
                schema
                    .iter()
                    .flat_map(|it| it.files())
                    .map(|it| (name, it.clone())),
            );
        }
        let mut config = ConnectorConfig::new(kind, self);
        config.schema_files = files;
        config
    }
}

fn source_config(manifest: &Manifest) -> &dyn SourceConfig {
    &*Registered::<dyn SourceConfig>::of(&manifest.source).keys
}

fn sink_config(config: &ConnectorConfig) -> &dyn SinkConfig {
    &*Registered::<dyn SinkConfig>::of(config).keys
}

/// The keys of the step's source, if they are a `T`.
pub(crate) fn source_keys<T: SourceConfig>(manifest: &Manifest) -> Option<&T> {
    (source_config(manifest) as &dyn Any).downcast_ref()
}

/// The keys of a sink, if they are a `T`.
pub(crate) fn sink_keys<T: SinkConfig>(config: &ConnectorConfig) -> Option<&T> {
    (sink_config(config) as &dyn Any).downcast_ref()
}

/// Makes the source's server stop keeping data for a step that is reset or removed, and names what it
/// has dropped. Most sources have nothing of the kind, and do not connect.
pub async fn release_source(
    context: BuildContext<'_>,
    checkpoint: Option<&Checkpoint>,
) -> Result<Option<String>, String> {
    // A damaged checkpoint must not prevent its own reset.
    let position = checkpoint.and_then(|it| Some(it.read().ok()??.1));
    let config = source_config(context.manifest);
    let release = config.release(&Key::new("source"), position.as_ref(), context);
    match release.map_err(|it| it.to_string())? {
        Some(release) => release.await.map_err(|it| it.to_string()),
        None => Ok(None),
    }
}

pub fn reads_stdin(manifest: &Manifest) -> bool {
    source_config(manifest).reads_stdin()
}

/// Whether any of the step's sinks writes to the local disk.
pub fn writes_files(manifest: &Manifest) -> bool {
    manifest.sinks().any(|it| sink_config(it).writes_files())
}

impl BuildContext<'_> {
    pub fn source(self) -> Result<Box<dyn Source>, Problem> {
        let key = Key::new("source");
        self.admit::<dyn SourceConfig>(&self.manifest.source, &key)?
            .build(&key, self)
    }

    /// The table of `lookup`. This context's manifest must be its [`Lookup::table_manifest`].
    pub fn table(self, lookup: &Lookup) -> Result<Box<dyn TableSource>, Problem> {
        let keys = (lookup.on.values()).filter(|name| !lookup.fields.contains_key(*name));
        let keys = Vec::from_iter(keys.map(|name| Field::new(name, FieldType::String)));
        let context = BuildContext {
            declared: Some(&keys),
            has_checkpoint: false,
            will_read_source: true,
            ..self
        };
        let key = Key::new("source");
        self.admit::<dyn SourceConfig>(&self.manifest.source, &key)?
            .table(&key, context)
    }

    /// The source's fields, whether or not its address is usable.
    pub fn source_fields(self) -> Result<SourceDescriptor, Problem> {
        source_config(self.manifest).offline_descriptor(self)
    }

    pub fn sink(
        self,
        config: &ConnectorConfig,
        key: &Key,
        layout: &Layout,
    ) -> Result<Box<dyn Sink>, Problem> {
        self.admit::<dyn SinkConfig>(config, key)?
            .build(key, layout, self)
    }

    pub fn dead_letter_sink(
        self,
        config: &ConnectorConfig,
        key: &Key,
    ) -> Result<Box<dyn Sink>, Problem> {
        self.admit::<dyn SinkConfig>(config, key)?
            .dead_letter_sink(key, self)
    }

    pub fn dead_letter_source(
        self,
        config: &ConnectorConfig,
        key: &Key,
    ) -> Result<Box<dyn Source>, Problem> {
        self.admit::<dyn SinkConfig>(config, key)?
            .dead_letter_source(key, self)
    }

    /// `sinks` are those of the manifest, in its order.
    pub fn transactional_sinks(
        self,
        sinks: &[(Key, &dyn Sink)],
    ) -> Result<TransactionalSinks, Problem> {
        let Some(first) = self.manifest.sinks().next() else {
            let problem = Key::new("delivery").problem("the step has no sink to deliver to");
            return Err(problem.fix("remove `delivery`"));
        };
        let mut all = self.manifest.sinks().zip(sinks);
        if let Some((other, (key, _))) = all.find(|it| it.0.kind() != first.kind()) {
            let (first, other) = (first.kind(), other.kind());
            let cause = format!(
                "`{first}` and `{other}` cannot share a commit, which exactly-once delivery needs of \
                 all sinks and the dead letters"
            );
            return Err(key.join("type").problem(cause).fix(WITHOUT_TRANSACTIONS));
        }
        sink_config(first).transactional_sinks(sinks, self)
    }

    pub fn source_overlap(
        self,
        config: &ConnectorConfig,
        key: &Key,
        layout: Option<&Layout>,
    ) -> Option<SourceOverlap> {
        sink_config(config).source_overlap(key, layout, self)
    }

    fn admit<'c, T: ?Sized + 'static>(
        self,
        config: &'c ConnectorConfig,
        key: &Key,
    ) -> Result<&'c T, Problem> {
        Registered::of(config).admit(config.kind(), key, self.is_tenant())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connector_that_is_not_confined_is_refused_only_to_tenants() {
        let is_admitted = |is_confined, is_tenant| {
            let keys = Box::new(());
            let connector = Registered { keys, is_confined };
            (connector.admit("pigeon", &Key::new("source"), is_tenant)).is_ok()
        };
        assert!(!is_admitted(false, true));
        assert!(is_admitted(true, true));
        assert!(is_admitted(false, false));
    }
}
