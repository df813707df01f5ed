//! The step's publication, which has the name of its slot.

use tokio_postgres::{error::SqlState, types::Type};
use weir_core::ConnectorError;

use super::table::Table;
use crate::sql::postgres::connection::Connection;

/// The tables whose every change is published, with all columns.
const PUBLISHED: &str = "SELECT prrelid FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid \
    WHERE pubname = $1 AND pubinsert AND pubupdate AND pubdelete AND pubtruncate AND pubviaroot \
      AND prqual IS NULL AND prattrs IS NULL";

async fn first_unpublished<'a>(
    catalog: &Connection,
    name: &str,
    tables: &'a [Table],
) -> Result<Option<&'a Table>, ConnectorError> {
    let rows = catalog.rows(PUBLISHED, &[(&name, Type::TEXT)]).await?;
    let ids = rows.iter().map(|it| catalog.get(it, 0));
    let ids = ids.collect::<Result<Vec<u32>, _>>()?;
    Ok(tables.iter().find(|it| !ids.contains(&it.id)))
}

/// Creates it, unless the tables' owner has. It must exist before the slot does.
pub(super) async fn create(
    catalog: &Connection,
    name: &str,
    tables: &[Table],
) -> Result<(), ConnectorError> {
    if first_unpublished(catalog, name, tables).await?.is_none() {
        return Ok(());
    }
    let list = Vec::from_iter(tables.iter().map(|it| it.from.as_str())).join(", ");
    let statements = format!(
        "DROP PUBLICATION IF EXISTS {name}; \
         CREATE PUBLICATION {name} FOR TABLE {list} WITH (publish_via_partition_root = true)"
    );
    match execute_if_allowed(catalog, &statements).await? {
        true => Ok(()),
        false => Err(ConnectorError::Permanent(format!(
            "the login may not create a publication, which takes `CREATE` on the database and owning \
             the tables; have their owner run `{statements}`"
        ))),
    }
}

/// The server says nothing when a table leaves the publication, as it does when it is dropped.
pub(super) async fn check(
    catalog: &Connection,
    name: &str,
    tables: &[Table],
) -> Result<(), ConnectorError> {
    match first_unpublished(catalog, name, tables).await? {
        None => Ok(()),
        Some(table) => Err(ConnectorError::NeedsOperator(format!(
            "`{}` has been dropped, or the publication `{name}` no longer has all its changes; to start \
             anew, run `weir checkpoint reset`",
            table.name
        ))),
    }
}

/// One that belongs to another role stays, and keeps none of the log.
pub(super) async fn drop_own(catalog: &Connection, name: &str) -> Result<(), ConnectorError> {
    let statement = format!("DROP PUBLICATION IF EXISTS {name}");
    execute_if_allowed(catalog, &statement).await.map(drop)
}

async fn execute_if_allowed(
    catalog: &Connection,
    statements: &str,
) -> Result<bool, ConnectorError> {
    match catalog
        .with_timeout(catalog.client.batch_execute(statements))
        .await?
    {
        Ok(()) => Ok(true),
        Err(error) if error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) => Ok(false),
        Err(error) => Err(catalog.database.classify(&error)),
    }
}
