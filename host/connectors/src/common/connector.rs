//! The traits that make a source or a sink from a connector's manifest keys.

use std::any::Any;

use futures::future::BoxFuture;
use serde_json::Value as Json;
use weir_core::{
    ConnectorError, Layout, Sink, Source, SourceDescriptor, SourceOverlap, TableSource,
    TransactionalSinks,
};
use weir_manifest::{Key, Problem, WriterSchema};

use super::context::BuildContext;

pub(crate) const WITHOUT_TRANSACTIONS: &str = "write only to Kafka, only to PostgreSQL or only to files; \
    or remove `delivery`, and let the receiver drop repeats by `keep = [\"weir_record_id\"]`";

/// It gives the name of what it has dropped from the server, if there was anything.
pub(crate) type Release = BoxFuture<'static, Result<Option<String>, ConnectorError>>;

/// The sinks as the connector's own type `S`.
#[cfg(any(feature = "kafka", feature = "postgres"))]
pub(crate) fn own_sinks<'a, S: Sink>(sinks: &'a [(Key, &dyn Sink)]) -> Vec<(&'a Key, &'a S)> {
    let own = sinks.iter().map(|(key, sink)| {
        let sink = (*sink as &dyn Any).downcast_ref();
        (key, sink.expect("every sink is of the same connector"))
    });
    own.collect()
}

/// Implemented by the struct of a source's manifest keys. Its doc comments become the reference.
///
/// No method connects to anything. `key` is the manifest section, for errors to point at.
pub(crate) trait SourceConfig: Any + Send + Sync {
    /// Validates the keys, and makes the source.
    fn build(&self, key: &Key, context: BuildContext<'_>) -> Result<Box<dyn Source>, Problem>;

    /// A descriptor with only the source's fields. `weir test` needs those even where the address
    /// and the secrets are not set.
    fn offline_descriptor(&self, context: BuildContext<'_>) -> Result<SourceDescriptor, Problem>;

    /// Makes the table of a `[[lookup]]`. Reading it must not consume anything.
    fn table(&self, key: &Key, _: BuildContext<'_>) -> Result<Box<dyn TableSource>, Problem> {
        Err(key
            .join("type")
            .problem("a lookup cannot read this type of source")
            .fix("use a file, an SQL table or a compacted Kafka topic, which can be read whole again and again"))
    }

    fn reads_stdin(&self) -> bool {
        false
    }

    /// For a source whose server keeps data for the step, as for a replication slot: the work that
    /// ends that. `position` is the checkpoint's.
    fn release(
        &self,
        _key: &Key,
        _position: Option<&Json>,
        _: BuildContext<'_>,
    ) -> Result<Option<Release>, Problem> {
        Ok(None)
    }
}

/// Implemented by the struct of a sink's manifest keys, on the same terms as [`SourceConfig`].
pub(crate) trait SinkConfig: Any + Send + Sync {
    /// Validates the keys against the records' `layout`, and makes the sink of a `[[downstream]]`.
    fn build(
        &self,
        key: &Key,
        layout: &Layout,
        context: BuildContext<'_>,
    ) -> Result<Box<dyn Sink>, Problem>;

    /// Makes the sink of `[dead_letter]`, whose records have [`Layout::of_dead_letters`]. It must
    /// store them unchanged, where [`Self::dead_letter_source`] can find them.
    fn dead_letter_sink(
        &self,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Box<dyn Sink>, Problem>;

    /// Makes the source of `weir redrive`. It reads the dead letters that are there when it starts,
    /// as the binary field `message`, and then ends. Acknowledging a dead letter removes it, or, on
    /// a topic, commits an offset past it. If the system stores nothing beside the body, the source
    /// sets [`SourceDescriptor::stores_only_body`].
    fn dead_letter_source(
        &self,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Box<dyn Source>, Problem>;

    /// Joins all of a step's sinks for exactly-once delivery. Each is of this connector.
    fn transactional_sinks(
        &self,
        sinks: &[(Key, &dyn Sink)],
        _: BuildContext<'_>,
    ) -> Result<TransactionalSinks, Problem> {
        let cause = "this type of sink has no transactions, so it cannot take records exactly once";
        Err(sinks[0]
            .0
            .join("type")
            .problem(cause)
            .fix(WITHOUT_TRANSACTIONS))
    }

    /// Says whether the step's source reads what this sink writes. The pipeline decides whether
    /// that is allowed. `layout` is `None` for the sink of `[dead_letter]`.
    fn source_overlap(
        &self,
        _key: &Key,
        _layout: Option<&Layout>,
        _context: BuildContext<'_>,
    ) -> Option<SourceOverlap> {
        None
    }

    /// Its schemas, each with the name of its key. Their files are loaded with the manifest.
    fn schemas(&self) -> Vec<(&'static str, Option<&WriterSchema>)> {
        Vec::new()
    }

    /// Whether it writes to the local disk, and so counts towards a tenant's `disk` budget.
    fn writes_files(&self) -> bool {
        false
    }
}
