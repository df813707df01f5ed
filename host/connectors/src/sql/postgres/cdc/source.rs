//! From the manifest's keys to a source, and from a stored position to a connection.

use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;
use serde_json::Value as Json;
use tokio::sync::mpsc;
use weir_core::{
    ConnectorError, DiscoveryError, ReadOptions, RowFailure, Source, SourceDescriptor,
    SourceReader,
    records::{Field, Records},
    time_zone,
};
use weir_manifest::{Key, Problem};

use super::{
    backlog::LogBacklog,
    fields::Schema,
    follower::Follower,
    page::PageBuilder,
    position::{LogPosition, Mark, SnapshotPosition, VERSION},
    publication,
    reader::LogReader,
    restore::restore_fields,
    slot::{self, Cluster, Slot, needs_reset},
    table::{Table, describe_all, open_catalog},
    wire::Wire,
};
use crate::{
    common::{BuildContext, Release, SourceConfig, spawn},
    sql::{
        config::PostgresCdcSourceConfig,
        fields::declared_fields,
        identifier::quote_table,
        postgres::{
            connection::{Connection, Postgres},
            types::PostgresDialect,
        },
        url::describe,
    },
};

const MAX_TABLES: usize = 1000;

/// The position itself names the cluster and the tables, so that another one is an error, and not a new
/// start that would leave the old slot behind.
const IDENTITY: &str = "postgres-cdc";

impl PostgresCdcSourceConfig {
    /// The database, and the name of the step's slot in it.
    fn plan(&self, key: &Key, context: BuildContext<'_>) -> Result<(Postgres, String), Problem> {
        let database = Postgres::plan(&self.shared(), "source", key, context)?;
        let name = database.config.get_dbname().or(database.config.get_user());
        let slot = slot::name(context.tenant, context.step, name.unwrap_or_default());
        Ok((database, slot))
    }
}

impl SourceConfig for PostgresCdcSourceConfig {
    fn build(&self, key: &Key, context: BuildContext<'_>) -> Result<Box<dyn Source>, Problem> {
        let (database, slot) = self.plan(key, context)?;
        if !(1..=MAX_TABLES).contains(&self.tables.len()) {
            let problem = key.join("tables").problem("this has no table, or too many");
            return Err(problem.fix("name 1 to 1,000 tables"));
        }
        let quote = |it: &String| quote_table(it, &PostgresDialect, &key.join("tables"));
        let others = match self.tables.len() - 1 {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        let first = describe(Some(&self.tables[0]), &database.server);
        let manifest = context.manifest;
        Ok(Box::new(CdcSource {
            descriptor: SourceDescriptor {
                description: first + &others,
                position_unit: "change",
                is_typed: true,
                hint: Some(
                    "a column is a field only if `tables` has one table, and otherwise a member of `after`",
                ),
                unsettled_note: "is read again by the next run, which starts at the checkpoint",
                settles_after_error: true,
                stores_position: true,
                prefetch_can_grow: true,
                ..SourceDescriptor::default()
            },
            tables: self.tables.iter().map(quote).collect::<Result<_, _>>()?,
            schema: Schema {
                columns: Vec::new(),
                zone: time_zone(self.timezone.as_deref(), key)?,
            },
            database,
            slot,
            has_checkpoint: context.has_checkpoint,
            is_exact: manifest.is_exactly_once()
                || manifest.children().any(|it| it.state.is_some()),
        }))
    }

    fn offline_descriptor(&self, context: BuildContext<'_>) -> Result<SourceDescriptor, Problem> {
        declared_fields(context.manifest)
    }

    fn release(
        &self,
        key: &Key,
        position: Option<&Json>,
        context: BuildContext<'_>,
    ) -> Result<Option<Release>, Problem> {
        let (database, own) = self.plan(key, context)?;
        // The command line does not know whose step it is, but a tenant's checkpoint names its slot.
        let stored = position.and_then(|it| it["slot"].as_str());
        let stored = stored.filter(|it| slot::is_name(it) && !context.is_tenant());
        let name = stored.map_or(own, str::to_owned);
        let releasing = async move {
            let released = slot::release(&database, &name).await;
            released.map_err(|it| {
                it.context(format!("the replication slot `{name}` cannot be dropped"))
            })
        };
        Ok(Some(releasing.boxed()))
    }
}

struct CdcSource {
    descriptor: SourceDescriptor,
    database: Postgres,
    /// Quoted.
    tables: Vec<String>,
    schema: Schema,
    slot: String,
    has_checkpoint: bool,
    /// What the step has counted or delivered is committed with its position.
    is_exact: bool,
}

impl CdcSource {
    /// The position of a step that has no slot yet.
    async fn first_position(
        &self,
        catalog: &Connection,
        cluster: Cluster,
        tables: &[Table],
    ) -> Result<LogPosition, ConnectorError> {
        publication::create(catalog, &self.slot, tables).await?;
        Ok(LogPosition {
            version: VERSION,
            slot: self.slot.clone(),
            system: cluster.system,
            timeline: cluster.timeline,
            tables: tables.iter().map(|it| it.id).collect(),
            mark: Mark::default(),
            messages: 0,
            snapshot: Some(SnapshotPosition::default()),
        })
    }

    /// Where to start, if that is safe. It puts `tables` in the order of the snapshot.
    async fn position(
        &self,
        catalog: &Connection,
        wire: &mut Wire,
        tables: &mut [Table],
        stored: Option<LogPosition>,
    ) -> Result<LogPosition, ConnectorError> {
        let (cluster, name) = (Cluster::identify(wire).await?, &self.slot);
        let mut position = match (stored, Slot::find(catalog, name).await?) {
            (Some(position), _) if position.version != VERSION => {
                return Err(ConnectorError::NeedsOperator(
                    "the position is from a newer Weir; run that".into(),
                ));
            }
            (Some(position), _) if position.has_slot() => position,
            (_, None) => return self.first_position(catalog, cluster, tables).await,
            // The step ended between creating its slot and saving where that begins.
            (Some(position), Some(slot)) => {
                let unfinished = || {
                    ConnectorError::Transient(format!(
                        "the replication slot `{name}` is still being created"
                    ))
                };
                let mark = Mark::before(slot.confirmed.ok_or_else(unfinished)?);
                LogPosition { mark, ..position }
            }
            (None, Some(_)) => {
                return Err(needs_reset(&format!(
                    "the replication slot `{name}` exists, but the step has no position in it; if another \
                     step has this name, give each its own `name`"
                )));
            }
        };
        cluster.check(wire, &position).await?;
        position.timeline = cluster.timeline;
        if position.slot != *name {
            return Err(needs_reset(
                "the position is that of another database, tenant or step",
            ));
        }
        slot::check(catalog, &position).await?;
        tables.sort_by_key(|table| position.tables.iter().position(|&it| it == table.id));
        if !tables.iter().map(|it| &it.id).eq(&position.tables) {
            return Err(needs_reset(
                "`tables` has changed, or one of them has been dropped and created again",
            ));
        }
        publication::check(catalog, name, tables).await?;
        if let Some(snapshot) = position.snapshot.as_ref().filter(|_| self.is_exact)
            && let Some(table) = tables
                .get(snapshot.table)
                .filter(|it| !it.can_resume(snapshot))
        {
            return Err(needs_reset(&format!(
                "the snapshot of `{}` was interrupted, and without an unchanged key it cannot go on \
                 without repeating rows",
                table.name
            )));
        }
        Ok(position)
    }
}

#[async_trait]
impl Source for CdcSource {
    fn descriptor(&self) -> &SourceDescriptor {
        &self.descriptor
    }

    async fn discover_fields(&mut self) -> Result<(), DiscoveryError> {
        let catalog = open_catalog(&self.database).await?;
        if let [table] = &describe_all(&catalog, &self.tables).await?[..] {
            self.schema.add_columns(&catalog, table).await?;
        }
        self.schema.complete(&mut self.descriptor);
        Ok(())
    }

    async fn connect(
        &mut self,
        options: &ReadOptions,
    ) -> Result<Box<dyn SourceReader>, ConnectorError> {
        if !self.has_checkpoint {
            return Err(ConnectorError::Permanent(
                "its replication slot outlasts a run, so the step must keep its position; pass `--state DIR`".into(),
            ));
        }
        let stored = options.positions.open(IDENTITY).await?;
        let catalog = open_catalog(&self.database).await?;
        let mut tables = describe_all(&catalog, &self.tables).await?;
        let mut wire = Wire::open(&self.database).await?;
        let position = (self.position(&catalog, &mut wire, &mut tables, stored.get())).await?;
        let durable = options.positions.watch_durable();
        stored.set(position.clone());
        if !position.has_slot() {
            options.positions.save().await?;
        }
        let (parts, schema) = self.schema.select(&options.fields);
        let ((sender, pages), backlog) = (mpsc::channel(1), Arc::<LogBacklog>::default());
        let follower = Follower {
            catalog,
            tables,
            builder: PageBuilder { parts, schema },
            pages: sender,
            durable,
            backlog: backlog.clone(),
            gaps: options.gaps.clone(),
            may_have_more: !self.is_exact,
        };
        let task = spawn(follower.run(wire, position).map(|Err(error)| error));
        Ok(Box::new(LogReader::new(pages, task, stored, backlog)))
    }

    fn restore_fields(&self, stored: &Records, fields: &[Field]) -> (Records, Vec<RowFailure>) {
        restore_fields(&self.schema, &self.descriptor, stored, fields)
    }
}
