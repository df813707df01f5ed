//! Inserts each batch with one statement. If the server refuses it, the sink finds the offending
//! rows by bisection, in one transaction, and commits the others.

use async_trait::async_trait;
use weir_core::{
    ConnectorError, Layout, Sink, SinkWriter, WriteOutcome,
    records::{Field, Records},
    time_zone,
};
use weir_manifest::{Key, Problem};

use super::{
    connection::{Connection, Postgres},
    delete::{self, Deleter},
    insert::{self, Target},
    inserter::{BEGIN, Inserter},
    types::{self, PostgresDialect},
};
use crate::{
    common::BuildContext,
    sql::{
        column::Column, config::PostgresSinkConfig, dialect::Statement, identifier,
        session::Session, url::describe,
    },
};

#[derive(Clone)]
pub(super) struct PostgresSink {
    pub database: Postgres,
    description: String,
    name: String,
    /// The fields that go into columns, each with its index in the records.
    fields: Vec<(usize, Field)>,
    /// A further check of each target column, which is made on connecting.
    pub check_column: fn(&Column) -> Result<(), ConnectorError>,
    /// The indices in `fields` of the columns of `key`.
    key: Vec<usize>,
    version: Option<usize>,
    /// The index in the records of the field of `delete`.
    delete: Option<usize>,
}

const FULL_TYPES: &str = "SELECT format_type(atttypid, atttypmod) FROM pg_attribute \
                          WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped \
                          ORDER BY attnum";

impl PostgresSink {
    pub fn plan(
        config: &PostgresSinkConfig,
        key: &Key,
        layout: &Layout,
        context: BuildContext<'_>,
    ) -> Result<Self, Problem> {
        time_zone(config.timezone.as_deref(), key)?;
        let mut database = Postgres::plan(&config.shared(), "sink", key, context)?;
        database.timezone.get_or_insert("UTC".to_owned());
        let delete = delete::plan(config, key, layout, context)?;
        let stored = layout.fields.iter().cloned().enumerate();
        let stored = Vec::from_iter(stored.filter(|it| Some(it.0) != delete));
        let fields = stored.iter().map(|it| it.1.name.as_str());
        let keys = config.key.iter().flat_map(|it| it.each());
        let key_columns =
            keys.map(|it| identifier::find_column(it, fields.clone(), &key.join("key")));
        let key_columns = key_columns.collect::<Result<Vec<_>, _>>()?;
        let version = config.version.as_ref();
        let version =
            version.map(|it| identifier::find_column(it, fields.clone(), &key.join("version")));
        let version = version.transpose()?;
        match version {
            Some(_) if key_columns.is_empty() => {
                let problem = key.join("version").problem("`version` needs a `key`");
                return Err(problem.fix("name the columns of a unique index in `key`"));
            }
            Some(version) if key_columns.contains(&version) => {
                let problem = key.join("version").problem("this is a part of `key`");
                return Err(problem.fix("name a column that rises with each change to a row"));
            }
            _ => {}
        }
        Ok(Self {
            description: describe(Some(&config.table), &database.server),
            name: identifier::quote_table(&config.table, &PostgresDialect, key)?,
            key: key_columns,
            version,
            delete,
            fields: stored,
            check_column: |_| Ok(()),
            database,
        })
    }

    /// Whether a record may replace a row that is newer than it.
    pub fn overwrites_blindly(&self) -> bool {
        let updates = (0..self.fields.len()).any(|it| !self.key.contains(&it));
        self.delete.is_some() || (!self.key.is_empty() && updates && self.version.is_none())
    }

    /// Checks that the records fit the table.
    pub async fn prepare(&self, connection: &mut Connection) -> Result<Inserter, ConnectorError> {
        let targets = self.targets(connection).await?;
        (targets.iter()).try_for_each(|it| (self.check_column)(&it.column))?;
        let mut deleter = None;
        if let Some(field) = self.delete {
            let cascades = Statement::new(delete::CASCADES, vec![self.name.clone()]);
            let cascades = !connection.texts(&cascades).await?.is_empty();
            deleter = Some(Deleter::new(
                field, &self.name, &targets, &self.key, cascades,
            ));
        }
        let inserter = Inserter {
            statement: insert::statement(
                &self.name,
                &targets,
                &self.key,
                self.version,
                self.delete.is_some(),
            ),
            deleter,
            key: self.key.clone(),
            version: self.version,
            targets,
        };
        // An empty insert reveals errors in the statement itself before any message is read.
        inserter.insert(connection, &[]).await?;
        Ok(inserter)
    }

    async fn targets(&self, connection: &mut Connection) -> Result<Vec<Target>, ConnectorError> {
        let select = format!("SELECT * FROM {}", self.name);
        let prepared = connection.call(connection.client.prepare(&select)).await?;
        let full_types = Statement::new(FULL_TYPES, vec![self.name.clone()]);
        let full_types = connection.texts(&full_types).await?;
        let all = Vec::from_iter(prepared.columns().iter().zip(full_types));
        let target = |(index, field): &(usize, Field)| {
            let names = all.iter().map(|it| it.0.name());
            let at = identifier::find_column(&field.name, names, &Key::default())
                .map_err(|it| ConnectorError::Permanent(it.to_string()))?;
            Ok(Target {
                index: *index,
                field: field.kind,
                column: types::column(all[at].0),
                full_type: all[at].1.clone(),
            })
        };
        self.fields.iter().map(target).collect()
    }
}

#[async_trait]
impl Sink for PostgresSink {
    fn description(&self) -> String {
        self.description.clone()
    }

    async fn connect(&mut self) -> Result<Box<dyn SinkWriter>, ConnectorError> {
        let mut connection = self.database.open().await?;
        let inserter = self.prepare(&mut connection).await?;
        Ok(Box::new(TableWriter {
            connection,
            inserter,
        }))
    }
}

struct TableWriter {
    connection: Connection,
    inserter: Inserter,
}

#[async_trait]
impl SinkWriter for TableWriter {
    async fn write(&mut self, records: &Records) -> Result<WriteOutcome, ConnectorError> {
        let (connection, inserter) = (&self.connection, &self.inserter);
        let (rows, mut failures) = inserter.rows(records);
        // Deleting takes a statement of its own, and so a transaction.
        if inserter.deleter.is_some() || inserter.insert(connection, &rows).await?.is_some() {
            connection.execute(BEGIN).await?;
            let refused = inserter.insert_by_bisection(connection, &rows).await?;
            connection.execute("COMMIT").await?;
            failures.extend(refused.into_iter().map(|it| it.0));
            failures.sort_by_key(|it| it.row);
        }
        Ok(failures.into())
    }
}
