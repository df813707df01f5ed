//! A table or query as the table of a lookup.
//!
//! The first reader holds no row back for `late`, so that the step starts soon. That leaves no
//! position from which a `cursor` could be followed safely. Later readers therefore read the table
//! as a run with a checkpoint does, and then follow it from where that has ended.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::{sync::Mutex, time::sleep};
use weir_core::{
    ConnectorError, DiscoveryError, Disposition, PositionStore, Source, SourceDescriptor,
    SourceEvent, SourceReader, TableEvent, TableInfo, TableReader, TableSource, records::Field,
};
use weir_manifest::{Key, Period, Problem};

use super::{config::SqlSourceConfig, source::SqlSource};
use crate::common::{BuildContext, poll::Schedule};

/// The most rows that one event has.
const CHUNK_ROWS: usize = 8192;

pub(super) struct SqlTable {
    /// Reads all rows once.
    whole: SqlSource,
    /// With `cursor` and `poll`: takes the place of `whole` after the first reader.
    resumable: Option<(SqlSource, Changes)>,
    /// Follows the table from the position at which `whole` has ended.
    changes: Option<Changes>,
    poll: Option<Period>,
    has_cursor: bool,
}

type Changes = Arc<Mutex<SqlSource>>;

impl SqlTable {
    /// `plan_source` plans an ordinary source with the given keys.
    pub fn plan(
        config: &SqlSourceConfig,
        key: &Key,
        context: BuildContext<'_>,
        plan_source: impl Fn(&SqlSourceConfig, BuildContext<'_>) -> Result<SqlSource, Problem>,
    ) -> Result<Self, Problem> {
        let schedule = Schedule::plan(config.poll, config.quiet, key, &context.manifest.stop)?;
        let has_cursor = config.cursor.is_some();
        let mut once = config.clone();
        once.poll = None;
        let mut resumable = None;
        if has_cursor && schedule.follows() {
            let context = BuildContext {
                has_checkpoint: true,
                ..context
            };
            let changes = Arc::new(Mutex::new(plan_source(config, context)?));
            resumable = Some((plan_source(&once, context)?, changes));
        }
        Ok(Self {
            whole: plan_source(&once, context)?,
            resumable,
            changes: None,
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
        let positions = PositionStore::default();
        Ok(Box::new(SqlRows {
            reader: Some(self.whole.connect_afresh(fields, &positions).await?),
            is_loaded: false,
            changes: self.changes.clone(),
            fields: fields.to_vec(),
            positions,
        }))
    }

    async fn changed(&mut self) {
        match self.resumable.take() {
            Some((whole, changes)) => (self.whole, self.changes) = (whole, Some(changes)),
            None => sleep(self.poll.map_or(Duration::MAX, |it| it.0)).await,
        }
    }
}

struct SqlRows {
    /// `None` between the whole read and the one that follows the table.
    reader: Option<Box<dyn SourceReader>>,
    is_loaded: bool,
    changes: Option<Changes>,
    fields: Vec<Field>,
    positions: PositionStore,
}

#[async_trait]
impl TableReader for SqlRows {
    async fn next(&mut self) -> Result<TableEvent, ConnectorError> {
        let reader = match (&mut self.reader, &self.changes) {
            (Some(reader), _) => reader,
            (None, None) => return Ok(TableEvent::End),
            (reader, Some(changes)) => {
                let mut changes = changes.lock().await;
                reader.insert(
                    changes
                        .connect_afresh(&self.fields, &self.positions)
                        .await?,
                )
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
            // The source's own advice is about checkpoints, which a lookup does not have.
            Err(ConnectorError::NeedsOperator(_)) => Err(ConnectorError::Transient(
                "the table was replaced, or rows have turned up behind its `cursor`".to_owned(),
            )),
            Err(error) => Err(error),
        }
    }
}
