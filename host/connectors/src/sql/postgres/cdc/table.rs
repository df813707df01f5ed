//! The chosen tables as the catalog has them now, and whether their changes can be read.

use tokio_postgres::types::Type;
use weir_core::ConnectorError;

use super::{pgoutput::LoggedColumn, position::SnapshotPosition, wire::SETTINGS};
use crate::sql::{
    dialect::Dialect,
    postgres::{
        connection::{Connection, Postgres},
        types::PostgresDialect,
    },
};

const SERVER: &str = "SELECT current_setting('server_version_num')::int4, \
    current_setting('wal_level'), pg_is_in_recovery()";

const TABLE: &str = "SELECT c.oid, nspname || '.' || relname, format('%I.%I', nspname, relname), \
    relkind = 'p', relkind IN ('r', 'p') AND relpersistence = 'p', relreplident = 'f', \
    has_table_privilege(c.oid, 'SELECT'), row_security_active(c.oid), quote_ident(current_user), \
    (SELECT min(p.oid::regclass::text) FROM pg_partition_tree(c.oid) JOIN pg_class p ON p.oid = relid \
     WHERE isleaf AND (p.relreplident <> c.relreplident OR p.relpersistence <> 'p' OR p.relkind <> 'r')), \
    ARRAY(SELECT relid::oid FROM pg_partition_ancestors(c.oid) WHERE relid <> c.oid), \
    current_setting('server_version_num')::int4 >= 180000 AND EXISTS \
        (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> '' AND NOT attisdropped) \
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = to_regclass($1)";

/// The log has no generated columns.
const COLUMNS: &str = "SELECT attname::text, atttypid FROM pg_attribute \
    WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped AND attgenerated = '' ORDER BY attnum";

/// The index that is the replica identity, or the primary key of a table that logs whole rows.
const KEY: &str = "SELECT attname::text, format_type(atttypid, atttypmod) || CASE WHEN attcollation <> 0 \
        THEN ' COLLATE ' || attcollation::regcollation::text ELSE '' END, \
    coalesce((SELECT usual.opcnamespace::regnamespace::text FROM pg_opclass own \
        JOIN pg_opclass usual USING (opcmethod, opcintype) \
        WHERE own.oid = indclass[place - 1] AND usual.opcdefault), 'pg_catalog') \
    FROM pg_index JOIN pg_class c ON c.oid = indrelid, unnest(indkey) WITH ORDINALITY AS k (number, place), pg_attribute \
    WHERE indrelid = $1 AND indimmediate AND indisvalid AND place <= indnkeyatts \
      AND CASE relreplident WHEN 'i' THEN indisreplident WHEN 'n' THEN false ELSE indisprimary END \
      AND attrelid = indrelid AND attnum = number ORDER BY place";

#[derive(PartialEq)]
pub(super) struct Table {
    pub id: u32,
    /// `SCHEMA.NAME`, without quotes.
    pub name: String,
    /// How a statement names its rows: with its partitions, but without tables that inherit from it.
    pub from: String,
    pub columns: Vec<LoggedColumn>,
    /// It is empty if the table has no key.
    pub key: Vec<KeyColumn>,
    ancestors: Vec<u32>,
}

#[derive(PartialEq)]
pub(super) struct KeyColumn {
    pub name: String,
    /// Its type and collation, for a cast.
    pub cast: String,
    /// The quoted schema of the operators that sort it. If that is not in the search path, a plain `>`
    /// may be another type's, as it is `text`'s for `citext`.
    operators: String,
}

/// Opens the ordinary connection that goes with the stream.
pub(super) async fn open_catalog(database: &Postgres) -> Result<Connection, ConnectorError> {
    let catalog = database.open().await?;
    // A lookup must not queue behind an `ALTER TABLE` that waits for the step's own snapshot.
    (catalog.execute(&format!("SET lock_timeout = '5s'; {SETTINGS}"))).await?;
    Ok(catalog)
}

/// `names` are quoted.
pub(super) async fn describe_all(
    catalog: &Connection,
    names: &[String],
) -> Result<Vec<Table>, ConnectorError> {
    check_server(catalog).await?;
    let mut tables: Vec<Table> = Vec::new();
    for name in names {
        let table = Table::describe(catalog, name).await?;
        let overlaps = |it: &&Table| {
            it.id == table.id
                || it.ancestors.contains(&table.id)
                || table.ancestors.contains(&it.id)
        };
        if let Some(other) = tables.iter().find(overlaps) {
            return Err(ConnectorError::Permanent(format!(
                "`{}` and `{}` have rows in common; remove one from `tables`",
                other.name, table.name
            )));
        }
        tables.push(table);
    }
    Ok(tables)
}

/// Call this once a snapshot has locked `tables`, since it may have waited for one to be altered.
pub(super) async fn check_unaltered(
    catalog: &Connection,
    tables: &[Table],
) -> Result<(), ConnectorError> {
    for table in tables {
        let now = Table::describe(catalog, table.from.trim_start_matches("ONLY ")).await?;
        if now != *table {
            return Err(ConnectorError::Transient(format!(
                "`{}` was altered as the snapshot began",
                table.name
            )));
        }
    }
    Ok(())
}

async fn check_server(catalog: &Connection) -> Result<(), ConnectorError> {
    for row in catalog.rows(SERVER, &[]).await? {
        let cause = if catalog.get::<i32>(&row, 0)? < 150_000 {
            "is older than PostgreSQL 15; upgrade it, or poll with `type = \"postgres\"`"
        } else if catalog.get(&row, 2)? {
            "is a standby; set `url` to the primary"
        } else if catalog.get::<&str>(&row, 1)? != "logical" {
            "does not log enough; run `ALTER SYSTEM SET wal_level = logical`, and restart it"
        } else {
            continue;
        };
        let server = &catalog.database.server.remote.endpoint;
        return Err(ConnectorError::Permanent(format!("{server} {cause}")));
    }
    Ok(())
}

impl Table {
    async fn describe(catalog: &Connection, name: &str) -> Result<Self, ConnectorError> {
        let Some(row) = catalog.rows(TABLE, &[(&name, Type::TEXT)]).await?.pop() else {
            let cause = format!("there is no table {name}; check `tables`");
            return Err(ConnectorError::Permanent(cause));
        };
        let (id, quoted): (u32, &str) = (catalog.get(&row, 0)?, catalog.get(&row, 2)?);
        let flag = |at| catalog.get::<bool>(&row, at);
        let (is_partitioned, is_full) = (flag(3)?, flag(5)?);
        let mut table = Self {
            id,
            name: catalog.get(&row, 1)?,
            from: format!("{}{quoted}", if is_partitioned { "" } else { "ONLY " }),
            columns: Vec::new(),
            key: Vec::new(),
            ancestors: catalog.get(&row, 10)?,
        };
        for row in catalog.rows(KEY, &[(&id, Type::OID)]).await? {
            table.key.push(KeyColumn {
                name: catalog.get(&row, 0)?,
                cast: catalog.get(&row, 1)?,
                operators: catalog.get(&row, 2)?,
            });
        }
        for row in catalog.rows(COLUMNS, &[(&id, Type::OID)]).await? {
            let (name, type_id): (String, _) = (catalog.get(&row, 0)?, catalog.get(&row, 1)?);
            let is_identity = table.key.iter().any(|it| it.name == name);
            table.columns.push(LoggedColumn {
                name,
                type_id,
                is_identity,
            });
        }
        let user: &str = catalog.get(&row, 8)?;
        let logged_key = table.columns.iter().filter(|it| it.is_identity).count();
        // Once it is published, PostgreSQL refuses to update a table whose rows the log cannot identify.
        let cause = if !flag(4)? {
            "is a view, or is unlogged, so its changes are not in the log; name a table".to_owned()
        } else if table.key.is_empty() && is_partitioned {
            "has no key, so publishing it would make updates of new partitions fail; add a primary key".to_owned()
        } else if table.key.is_empty() && !is_full {
            format!(
                "has no replica identity, so publishing it would make its updates and deletes fail; add a \
                 primary key that is not deferrable, or run `ALTER TABLE {quoted} REPLICA IDENTITY FULL`"
            )
        } else if logged_key < table.key.len() || (is_full && flag(11)?) {
            "has a generated column in its replica identity, which the log lacks; choose another \
             with `REPLICA IDENTITY USING INDEX`"
                .to_owned()
        } else if let Some(partition) = catalog.get::<Option<&str>>(&row, 9)? {
            format!(
                "has the partition {partition}, which is unlogged or foreign, or has another replica identity; make it like its table"
            )
        } else if !flag(6)? {
            format!("cannot be read; run `GRANT SELECT ON {quoted} TO {user}`")
        } else if flag(7)? {
            format!(
                "has row-level security, which the log ignores; run `ALTER ROLE {user} BYPASSRLS`"
            )
        } else {
            return Ok(table);
        };
        Err(ConnectorError::Permanent(format!(
            "`{}` {cause}",
            table.name
        )))
    }

    /// Whether the rows that `snapshot` has not reached can be told from the others.
    pub fn can_resume(&self, snapshot: &SnapshotPosition) -> bool {
        snapshot.after.is_none() || (!self.key.is_empty() && snapshot.key == self.key_names())
    }

    pub fn key_names(&self) -> Vec<String> {
        self.key.iter().map(|it| it.name.clone()).collect()
    }

    /// The key's columns in the table that a statement calls `t`.
    pub fn key_columns(&self) -> Vec<String> {
        self.key.iter().map(|it| column_of_t(&it.name)).collect()
    }

    /// Casts an expression for each of the key's columns to its type.
    pub fn cast_key(&self, texts: impl Iterator<Item = String>) -> Vec<String> {
        let casts = texts
            .zip(&self.key)
            .map(|(text, it)| format!("{text}::{}", it.cast));
        casts.collect()
    }

    /// The conditions that compare two keys with `operator`, one for each run of columns whose operators
    /// share a schema. Most keys are a single run, for which the server can search the index.
    pub fn compare_keys(&self, left: &[String], operator: &str, right: &[String]) -> Vec<String> {
        let (mut left, mut right) = (left.iter(), right.iter());
        let compare = |run: &[KeyColumn]| {
            let [left, right] = [&mut left, &mut right]
                .map(|it| Vec::from_iter(it.take(run.len()).map(String::as_str)).join(", "));
            format!(
                "({left}) OPERATOR({}.{operator}) ({right})",
                run[0].operators
            )
        };
        let runs = self.key.chunk_by(|a, b| a.operators == b.operators);
        runs.map(compare).collect()
    }
}

pub(super) fn column_of_t(name: &str) -> String {
    format!("t.{}", PostgresDialect.quote(name))
}
