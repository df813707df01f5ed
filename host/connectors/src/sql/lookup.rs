//! A table or query as the table of a lookup.
//!
//! It is first read once, which holds no row back for `late`. With a `cursor` and `poll`, a second
//! reader then follows it. That reader starts at the first row too, because only so does it find
//! the rows of transactions that were open during the first read.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::{sync::Mutex, time::sleep};
use weir_core::{
    ConnectorError, DiscoveryError, Disposition, Source, SourceDescriptor, SourceEvent,
    SourceReader, TableEvent, TableInfo, TableReader, TableSource, records::Field,
};
use weir_manifest::{Key, Period, Problem};

use super::{config::SqlSourceConfig, source::SqlSource};
use crate::common::{BuildContext, poll::Schedule};

/// The most rows that one event has.
const CHUNK_ROWS: usize = 8192;

pub(super) struct SqlTable {
    whole: SqlSource,
    changes: Option<Arc<Mutex<SqlSource>>>,
    poll: Option<Period>,
    has_cursor: bool,
}

impl SqlTable {
    /// `plan_source` plans an ordinary source with the given keys.
    pub fn plan(
        config: &SqlSourceConfig,
        key: &Key,
        context: BuildContext<'_>,
        plan_source: impl Fn(&SqlSourceConfig) -> Result<SqlSource, Problem>,
    ) -> Result<Self, Problem> {
        let schedule = Schedule::plan(config.poll, config.quiet, key, &context.manifest.stop)?;
        let has_cursor = config.cursor.is_some();
        let mut once = config.clone();
        once.poll = None;
        let changes = (has_cursor && schedule.follows()).then(|| plan_source(config));
        Ok(Self {
            whole: plan_source(&once)?,
            changes: changes.transpose()?.map(|it| Arc::new(Mutex::new(it))),
            poll: config.poll,
            has_cursor,
        })
    }
}

#[async_trait]
impl TableSource for SqlTable {
    fn descriptor(&self) -> &SourceDescriptor {
        self.whole.descriptor()
    }

    fn info(&self) -> TableInfo {
        let refresh = match (self.poll, self.has_cursor) {
            (None, _) => "read once, when the step starts".to_owned(),
            (Some(poll), false) => format!("read again whole every {poll}"),
            (Some(poll), true) => {
                format!("asked for changed rows every {poll}, which misses deletions")
            }
        };
        TableInfo {
            refresh,
            is_log: self.has_cursor,
            compaction: None,
        }
    }

    async fn discover_fields(&mut self) -> Result<(), DiscoveryError> {
        self.whole.discover_fields().await
    }

    async fn open(&mut self, fields: &[Field]) -> Result<Box<dyn TableReader>, ConnectorError> {
        Ok(Box::new(SqlRows {
            reader: Some(self.whole.read_from_start(fields).await?),
            is_loaded: false,
            changes: self.changes.clone(),
            fields: fields.to_vec(),
        }))
    }

    async fn changed(&mut self) {
        sleep(self.poll.map_or(Duration::MAX, |it| it.0)).await;
    }
}

struct SqlRows {
    /// `None` between the first read and the one that follows.
    reader: Option<Box<dyn SourceReader>>,
    is_loaded: bool,
    changes: Option<Arc<Mutex<SqlSource>>>,
    fields: Vec<Field>,
}

#[async_trait]
impl TableReader for SqlRows {
    async fn next(&mut self) -> Result<TableEvent, ConnectorError> {
        let reader = match (&mut self.reader, &self.changes) {
            (Some(reader), _) => reader,
            (None, None) => return Ok(TableEvent::End),
            (reader, Some(changes)) => {
                reader.insert(changes.lock().await.read_from_start(&self.fields).await?)
            }
        };
        match reader.read(CHUNK_ROWS).await {
            Ok(SourceEvent::Messages(rows)) => {
                (reader.settle(rows.count(), Disposition::Acknowledge)).await?;
                Ok(TableEvent::Rows(rows))
            }
            Ok(_) if self.is_loaded => Ok(TableEvent::End),
            Ok(_) => {
                (self.reader, self.is_loaded) = (None, true);
                Ok(TableEvent::Loaded)
            }
            // Rows may have turned up behind the cursor, and reading the table again finds them.
            Err(ConnectorError::NeedsOperator(_)) if self.is_loaded => Ok(TableEvent::End),
            Err(error) => Err(error),
        }
    }
}
