//! How the pipeline gets its connectors and children without depending on them.

use std::sync::Arc;

use async_trait::async_trait;
use weir_core::{
    Checkpoint, Child, KeyedSetup, Layout, Sink, Source, SourceOverlap, TableSource,
    TransactionalSinks, records::Field,
};
use weir_manifest::{self as manifest, ConnectorConfig, Key, Lookup, Manifest, Problem};

/// Makes the parts of one step. `key` is the part's section of the manifest, for errors to point at.
#[async_trait]
pub trait StepFactory: Sync {
    fn source(&self) -> Result<Box<dyn Source>, Problem>;

    /// The table of `lookup`, whose [`Lookup::table_manifest`] is `manifest`.
    fn table(&self, lookup: &Lookup, manifest: &Manifest) -> Result<Box<dyn TableSource>, Problem>;

    /// The fields that the step's own child says it reads, if it was asked and does say.
    fn declared_fields(&self) -> Option<&[Field]>;

    /// Starts a child that will get the fields `input`. Children are asked for in the manifest's
    /// order. `keyed` is given for a child with `state`.
    async fn child(
        &self,
        config: &manifest::Child,
        key: &Key,
        input: &[Field],
        keyed: Option<&KeyedSetup>,
    ) -> Result<Arc<dyn Child>, Problem>;

    fn sink(
        &self,
        config: &ConnectorConfig,
        key: &Key,
        layout: &Layout,
    ) -> Result<Box<dyn Sink>, Problem>;

    /// A sink for records with [`Layout::of_dead_letters`].
    fn dead_letter_sink(
        &self,
        config: &ConnectorConfig,
        key: &Key,
    ) -> Result<Box<dyn Sink>, Problem>;

    /// Joins all of the step's sinks, each with its section, or says why they cannot share a commit.
    fn transactional_sinks(
        &self,
        sinks: &[(Key, &dyn Sink)],
    ) -> Result<TransactionalSinks, Problem>;

    /// Reads what that sink holds now, as the binary field `message`, and then ends.
    fn dead_letter_source(
        &self,
        config: &ConnectorConfig,
        key: &Key,
    ) -> Result<Box<dyn Source>, Problem>;

    /// Says whether the step's source reads what this sink writes. `layout` is `None` for dead
    /// letters.
    fn source_overlap(
        &self,
        config: &ConnectorConfig,
        key: &Key,
        layout: Option<&Layout>,
    ) -> Option<SourceOverlap>;

    /// Where the source's position is saved between runs.
    fn checkpoint(&self) -> Option<Checkpoint>;

    /// What `now()` gives in place of the clock, in microseconds since 1970.
    fn fixed_time(&self) -> Option<i64> {
        None
    }

    /// Whether planning waits out `errors.first_connect` for a server that is asked for its fields.
    fn waits_for_source(&self) -> bool;
}
