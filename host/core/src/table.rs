//! What a connector implements to be the table of a `[[lookup]]`.
//!
//! Unlike a [`crate::Source`], a table is never consumed and keeps no position: every reader starts
//! at the first row. The pipeline builds a new copy from each reader, and uses the previous copy
//! until [`TableEvent::Loaded`].

use async_trait::async_trait;

use crate::{ConnectorError, DiscoveryError, Messages, SourceDescriptor, records::Field};

#[async_trait]
pub trait TableSource: Send {
    /// Only its description, its position unit and what it says about fields are used.
    fn descriptor(&self) -> &SourceDescriptor;

    fn info(&self) -> TableInfo;

    /// See [`crate::Source::discover_fields`].
    async fn discover_fields(&mut self) -> Result<(), DiscoveryError> {
        Ok(())
    }

    /// Makes one attempt to start reading `fields`, on the terms of [`crate::Source::connect`].
    async fn open(&mut self, fields: &[Field]) -> Result<Box<dyn TableReader>, ConnectorError>;

    /// Waits until a new reader may give other rows than the last, which has ended or has failed
    /// permanently. It never returns for a table that is read only once.
    async fn changed(&mut self);
}

#[derive(Clone, Debug)]
pub struct TableInfo {
    /// How the table follows its source. It completes the sentence "It is ...".
    pub refresh: String,
    /// Rows come in the order in which they changed, so a later row replaces an earlier one with
    /// the same key. Otherwise two rows with one key must agree.
    pub is_log: bool,
    /// For a compacted topic.
    pub compaction: Option<Compaction>,
}

/// A message replaces the earlier one with the same `key`, or deletes it if its `body` is null.
#[derive(Clone, Debug)]
pub struct Compaction {
    pub key: Field,
    pub body: Field,
}

#[async_trait]
pub trait TableReader: Send {
    /// The future is dropped only together with the reader.
    async fn next(&mut self) -> Result<TableEvent, ConnectorError>;
}

#[derive(Debug)]
pub enum TableEvent {
    Rows(Messages),
    /// The rows so far are the whole table. It comes once, and any further rows are changes.
    Loaded,
    /// The reader, which has sent `Loaded`, will send no more changes.
    End,
}
