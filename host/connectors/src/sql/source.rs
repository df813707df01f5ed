//! A table or query as a source. Its fields are known once the database has been asked.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use weir_core::{
    ConnectorError, DiscoveryError, GapReporter, PositionStore, ReadOptions, RowFailure, Source,
    SourceDescriptor, SourceReader,
    records::{Field, Records},
    time_zone,
};
use weir_manifest::{Key, Problem, within};

use super::{
    column::Column, config::SqlSourceConfig, fields::RowSchema, poller::TablePoller,
    position::TablePosition, query::Query, session::Database, table::Table, time, url::describe,
};
use crate::common::{
    BuildContext,
    poll::{
        PollOptions, Pollable, Poller, PollingSource, Schedule, Watermark, identity_since,
        parse_since, pin_since,
    },
};

const DEFAULT_LATE: Duration = Duration::from_secs(30);

pub(super) struct SqlSource {
    inner: PollingSource<Table>,
    config: SqlSourceConfig,
    key: Key,
    /// Without a `cursor`, every run starts at the beginning. This store then replaces the step's,
    /// so that the position lasts through reconnections but never reaches the checkpoint.
    unsaved_positions: Option<PositionStore>,
}

impl SqlSource {
    pub fn plan(
        database: impl Database + 'static,
        config: &SqlSourceConfig,
        key: &Key,
        mut context: BuildContext<'_>,
    ) -> Result<Self, Problem> {
        let schedule = Schedule::plan(config.poll, config.quiet, key, &context.manifest.stop)?;
        let query = Query::plan(config, database.dialect(), key)?;
        let zone = time_zone(config.timezone.as_deref(), key)?;
        within(key, "page_size", config.page_size.0, 1..=10_000_000)?;
        let server = database.server();
        let descriptor = SourceDescriptor {
            description: describe(config.table.as_deref(), server),
            position_unit: "row",
            is_typed: true,
            hint: Some("`message` is the whole row as JSON"),
            ..SourceDescriptor::default()
        };
        // The server's address is left out, because it may change while the table stays the same.
        let identity = serde_json::json!({
            "database": [Some(server.url.path().trim_matches('/')), config.catalog.as_deref(), config.schema.as_deref()],
            "from": query.from,
            "where": query.condition,
            "cursor": config.cursor,
            "key": config.key.as_ref().map(|it| it.each()),
        });
        let late = config.late.map_or(DEFAULT_LATE, |it| it.0);
        let table = Table {
            database: Arc::new(database),
            schema: RowSchema::new(&query, zone),
            query,
            columns: Vec::new(),
            since: None,
            late,
            watermark: Arc::new(Watermark::new(late).into()),
            behind: config.behind.unwrap_or_default(),
            gaps: GapReporter::default(),
            has_nullable_key: config.key.is_some(),
            page_size: config.page_size.0,
            follows: schedule.follows(),
        };

        let identity = identity_since(format!("sql:{identity}"), config.since.as_deref());
        let counts_again = context.manifest.has_state() && context.manifest.dedupe.is_none();
        if context.has_checkpoint && config.cursor.is_none() && counts_again {
            return Err(key
                .problem(
                    "without a `cursor` every run reads all rows, and the stored state would count \
                     them again",
                )
                .fix("add a `cursor` or `[dedupe]`, or run it without `--state`"));
        }
        context.has_checkpoint &= config.cursor.is_some();
        let mut inner = PollingSource::new(table, descriptor, identity, schedule, context);
        if config.cursor.is_none() {
            inner.descriptor.unsettled_note =
                "is read again by the next run, which starts at the beginning without a `cursor`";
        }
        Ok(Self {
            inner,
            config: config.clone(),
            key: key.clone(),
            unsaved_positions: config.cursor.is_none().then(PositionStore::default),
        })
    }

    /// For a lookup: connects as a new run would, whatever has become of the table's other columns.
    pub async fn connect_afresh(
        &mut self,
        fields: &[Field],
        positions: &PositionStore,
    ) -> Result<Box<dyn SourceReader>, ConnectorError> {
        let unusable = |problem: Problem| ConnectorError::Permanent(problem.to_string());
        let table = &mut self.inner.pollable;
        let query = Query::plan(&self.config, table.database.dialect(), &self.key);
        table.query = query.map_err(unusable)?;
        table.watermark = Arc::new(Watermark::new(table.late).into());
        self.discover_fields().await.map_err(|error| match error {
            DiscoveryError::Connector(error) => error,
            DiscoveryError::Manifest(problem) => unusable(problem),
        })?;
        let found = &self.inner.descriptor.fields;
        if let Some(Field { name, .. }) = fields.iter().find(|it| !found.contains(it)) {
            return Err(ConnectorError::Permanent(format!(
                "column `{name}` has gone, or has another type; start the step again"
            )));
        }
        let options = ReadOptions {
            fields: fields.to_vec(),
            prefetch: usize::MAX,
            prefetch_bytes: None,
            gaps: GapReporter::default(),
            positions: positions.clone(),
            transactions: None,
        };
        self.inner.connect(&options).await
    }
}

/// Returns the table's columns, and the names of those in its primary key.
async fn fetch_columns(table: &Table) -> Result<(Vec<Column>, Vec<String>), ConnectorError> {
    let mut session = table.database.connect().await?;
    let columns = session.columns(&table.query.no_rows()).await?;
    let primary = match session.primary_key(&table.query) {
        Some(statement) => {
            let consequence = "the primary key is not known, so set `key`";
            session.texts_if_allowed(&statement, consequence).await?
        }
        None => None,
    };
    Ok((columns, primary.unwrap_or_default()))
}

#[async_trait]
impl Source for SqlSource {
    fn descriptor(&self) -> &SourceDescriptor {
        self.inner.descriptor()
    }

    async fn discover_fields(&mut self) -> Result<(), DiscoveryError> {
        let (table, config, key) = (&mut self.inner.pollable, &self.config, &self.key);
        let (columns, primary) = fetch_columns(table).await?;
        table.query.resolve_columns(&columns, config, key)?;
        if table.query.key.is_empty() {
            table.query.use_primary_key(&primary, &columns);
        }
        table.columns = columns;
        let zone = time_zone(config.timezone.as_deref(), key)?;
        if let (Some(text), Some(cursor)) = (&config.since, &table.query.cursor)
            && let Some(kind) = cursor.kind
        {
            let since = time::as_cursor(parse_since(text, &zone, key)?, kind, &zone);
            table.since = Some(since.ok_or_else(|| {
                let cause = format!("the cursor `{}` is no time", cursor.name);
                key.join("since").problem(cause).fix("use `where` instead")
            })?);
        }
        table.schema = RowSchema::new(&table.query, zone);
        table.schema.complete(&mut self.inner.descriptor);
        Ok(())
    }

    async fn connect(
        &mut self,
        options: &ReadOptions,
    ) -> Result<Box<dyn SourceReader>, ConnectorError> {
        let mut options = options.clone();
        if let Some(positions) = &self.unsaved_positions {
            options.positions = positions.clone();
        }
        self.inner.connect(&options).await
    }

    fn restore_fields(&self, stored: &Records, fields: &[Field]) -> (Records, Vec<RowFailure>) {
        self.inner.pollable.schema.restore_fields(stored, fields)
    }
}

#[async_trait]
impl Pollable for Table {
    type Position = TablePosition;

    fn init_position(&self, position: &mut TablePosition) -> bool {
        let gets_key = position.key.is_empty() && !self.query.key.is_empty();
        if gets_key {
            position.key = self.query.key.iter().map(|it| it.name.clone()).collect();
        }
        let has_ties = !position.tied.is_empty();
        position.seen.append(&mut position.tied);
        pin_since(&mut position.since, &self.since) || gets_key || has_ties
    }

    async fn open(
        &self,
        options: PollOptions<TablePosition>,
    ) -> Result<Box<dyn Poller<TablePosition>>, ConnectorError> {
        let mut table = self.clone();
        table.gaps = options.gaps.clone();
        table.use_stored_key(&options.position.key)?;
        let mut session = self.database.connect().await?;
        table.check_columns(&mut *session).await?;
        if table.has_nullable_key {
            for key in &table.query.key {
                table.check_nulls(key, &mut *session).await?;
            }
        }
        Ok(Box::new(TablePoller::new(table, session, options).await?))
    }
}
