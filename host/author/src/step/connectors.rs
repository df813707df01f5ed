//! A source, tables and sinks in memory.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use weir_core::{
    Closed, ConnectorError, Disposition, Messages, Position, ReadOptions, Sink, SinkWriter, Source,
    SourceDescriptor, SourceEvent, SourceReader, TableEvent, TableInfo, TableReader, TableSource,
    WriteOutcome, lock,
    records::{Field, Records},
};

use super::run::GivenMessages;

/// The messages, and how many of them a reader has handed out.
struct Unread(Messages, usize);

impl GivenMessages {
    fn read(&self, fields: &[Field]) -> Unread {
        Unread(
            Messages {
                records: self.descriptor.pick(&self.records, fields),
                positions: (0..self.records.rows() as u64)
                    .map(Position::from)
                    .collect(),
                ..Messages::default()
            },
            0,
        )
    }
}

impl Unread {
    fn take(&mut self, max: usize) -> Option<Messages> {
        let (start, count) = (self.1, max.min(self.0.count() - self.1));
        self.1 += count;
        (count > 0).then(|| self.0.slice(start, count))
    }
}

#[async_trait]
impl Source for GivenMessages {
    fn descriptor(&self) -> &SourceDescriptor {
        &self.descriptor
    }

    async fn connect(
        &mut self,
        options: &ReadOptions,
    ) -> Result<Box<dyn SourceReader>, ConnectorError> {
        Ok(Box::new(self.read(&options.fields)))
    }
}

#[async_trait]
impl SourceReader for Unread {
    async fn read(&mut self, max: usize) -> Result<SourceEvent, ConnectorError> {
        Ok(self.take(max).into())
    }

    async fn settle(&mut self, _: usize, _: Disposition) -> Result<(), ConnectorError> {
        Ok(())
    }

    async fn close(self: Box<Self>) -> Result<Closed, ConnectorError> {
        Ok(Closed::Clean)
    }
}

#[async_trait]
impl TableSource for GivenMessages {
    fn descriptor(&self) -> &SourceDescriptor {
        &self.descriptor
    }

    fn info(&self) -> TableInfo {
        TableInfo {
            refresh: "read once".to_owned(),
            is_log: true,
            compaction: None,
        }
    }

    async fn open(&mut self, fields: &[Field]) -> Result<Box<dyn TableReader>, ConnectorError> {
        let rows = self.read(fields).take(usize::MAX).map(TableEvent::Rows);
        let events = Vec::from_iter(rows.into_iter().chain([TableEvent::Loaded]));
        Ok(Box::new(TableEvents(events.into_iter())))
    }

    async fn changed(&mut self) {
        std::future::pending().await
    }
}

struct TableEvents(std::vec::IntoIter<TableEvent>);

#[async_trait]
impl TableReader for TableEvents {
    async fn next(&mut self) -> Result<TableEvent, ConnectorError> {
        Ok(self.0.next().unwrap_or(TableEvent::End))
    }
}

/// A sink that keeps what it is given.
#[derive(Clone, Default)]
pub(super) struct Capture(Arc<Mutex<Vec<Records>>>);

impl Capture {
    pub fn records(&self) -> Records {
        Records::concat(lock(&self.0).iter())
    }
}

#[async_trait]
impl Sink for Capture {
    fn description(&self) -> String {
        "a sink of the test".to_owned()
    }

    async fn connect(&mut self) -> Result<Box<dyn SinkWriter>, ConnectorError> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl SinkWriter for Capture {
    async fn write(&mut self, records: &Records) -> Result<WriteOutcome, ConnectorError> {
        lock(&self.0).push(records.clone());
        Ok(WriteOutcome::default())
    }
}
