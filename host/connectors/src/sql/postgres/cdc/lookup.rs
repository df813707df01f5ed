//! Asks the server about the rows of a page of changes: for values that the log lacks, and for the
//! order of their keys.

use std::{collections::BTreeSet, time::Duration};

use postgres_protocol::escape::escape_literal;
use tokio_postgres::{
    Row,
    error::SqlState,
    types::{ToSql, Type},
};
use weir_core::{ConnectorError, GapReporter};

use super::{
    change::Change,
    fields::TypedColumn,
    slot::needs_reset,
    table::{Table, column_of_t},
};
use crate::sql::postgres::connection::Connection;

/// The most changes of a page that need a lookup. It bounds memory, since the values are large.
pub(super) const MAX_LOOKUPS: usize = 32;

const SNAPSHOT: &str = "SELECT pg_snapshot_xmax(s)::text::int8, \
    ARRAY(SELECT pg_snapshot_xip(s)::text::int8) FROM pg_current_snapshot() AS s";

/// The keys of some changes, as a table that a statement calls `given`.
struct Keys {
    /// One for each column of the key.
    arrays: Vec<Vec<Option<String>>>,
    /// The `FROM` item. Its column `number` counts from 1.
    from: String,
    /// The key's values, with their types.
    values: Vec<String>,
}

impl Keys {
    fn new<'a>(
        table: &Table,
        changes: impl Iterator<Item = &'a Change>,
    ) -> Result<Self, ConnectorError> {
        let mut arrays = vec![Vec::new(); table.key.len()];
        for change in changes {
            let row = change.row();
            for (column, array) in table.key.iter().zip(&mut arrays) {
                let at = change.relation.find(&column.name).ok_or_else(|| {
                    ConnectorError::NeedsOperator(format!(
                        "`{}` had no column `{}` at a change that is still to be read, and that is now its \
                         key; to start anew, run `weir checkpoint reset`",
                        table.name, column.name
                    ))
                })?;
                array.push(row.get(at).and_then(|it| it.text()));
            }
        }
        let each =
            |prefix: &'static str| (1..=table.key.len()).map(move |it| format!("{prefix}{it}"));
        let [parameters, names] = ["$", "k"].map(|it| Vec::from_iter(each(it)).join(", "));
        Ok(Self {
            arrays,
            from: format!("unnest({parameters}) WITH ORDINALITY AS given ({names}, number)"),
            values: table.cast_key(each("given.k")),
        })
    }

    /// Runs a statement whose first column is `number`, and returns each row with its change's index.
    async fn query(
        &self,
        catalog: &Connection,
        statement: &str,
    ) -> Result<Vec<(usize, Row)>, ConnectorError> {
        let values = self
            .arrays
            .iter()
            .map(|it| (it as &(dyn ToSql + Sync), Type::TEXT_ARRAY));
        let values = Vec::from_iter(values);
        let rows = catalog
            .with_timeout(catalog.client.query_typed(statement, &values))
            .await?;
        let rows = rows.map_err(|error| match error.as_db_error() {
            Some(cause) if *cause.code() == SqlState::UNDEFINED_COLUMN => {
                column_is_gone(cause.message())
            }
            // The server's text would quote the value.
            Some(cause) if cause.code().code().starts_with("22") => {
                needs_reset("a key in the log no longer fits its column's type")
            }
            _ => catalog.database.classify(&error),
        })?;
        let indexed = |row| Ok(((catalog.get::<i64>(&row, 0)? as usize).wrapping_sub(1), row));
        rows.into_iter().map(indexed).collect()
    }
}

pub(super) fn column_is_gone(which: &str) -> ConnectorError {
    ConnectorError::Permanent(format!(
        "a column that the step reads has been dropped or renamed ({which}); start the step again"
    ))
}

/// The condition that `key` comes after the row with the values `after`.
pub(super) fn is_after(table: &Table, key: &[String], after: &[String]) -> String {
    let after = table.cast_key(after.iter().map(|it| escape_literal(it)));
    let [mut greater, at_least] = [">", ">="].map(|it| table.compare_keys(key, it, &after));
    let last = greater.pop().unwrap_or_default();
    let earlier = greater.iter().zip(&at_least).rev();
    earlier.fold(last, |rest, (greater, at_least)| {
        format!("{at_least} AND ({greater} OR {rest})")
    })
}

/// The indices of the changes whose keys come after `after`. Only the server knows their order.
pub(super) async fn beyond(
    catalog: &Connection,
    table: &Table,
    changes: &[&Change],
    after: &[String],
) -> Result<Vec<usize>, ConnectorError> {
    let keys = Keys::new(table, changes.iter().copied())?;
    let condition = is_after(table, &keys.values, after);
    let statement = format!("SELECT number FROM {} WHERE {condition}", keys.from);
    let found = keys.query(catalog, &statement).await?;
    Ok(found.into_iter().map(|it| it.0).collect())
}

/// Gives each change the typed columns that the log lacks, as the table has them now. If its row has
/// been deleted since, an unchanged value is lost. That change is a gap, because null would be wrong.
pub(super) async fn fetch_missing(
    catalog: &Connection,
    table: &Table,
    typed: &[TypedColumn],
    changes: &mut Vec<Change>,
    gaps: &GapReporter,
) -> Result<(), ConnectorError> {
    let missing = changes.iter().map(Change::missing).enumerate();
    let missing = Vec::from_iter(missing.filter(|it| !it.1.is_empty()));
    if missing.is_empty() {
        return Ok(());
    }
    let wanted = Vec::from_iter(BTreeSet::from_iter(
        missing.iter().flat_map(|it| it.1.clone()),
    ));
    let incomplete = || missing.iter().map(|it| &changes[it.0]);
    // Unlike a cast, `concat` gives the same text as the log.
    let texts = wanted.iter().map(|&index| column_of_t(&typed[index].name));
    let texts = texts.map(|it| format!("CASE WHEN num_nulls({it}) = 0 THEN concat({it}) END"));
    let (texts, keys) = (
        Vec::from_iter(texts).join(", "),
        Keys::new(table, incomplete())?,
    );
    let (from, key) = (&table.from, table.key_columns());
    let statement = match key.is_empty() {
        // No row can be found, but a column that has been dropped is noticed.
        true => format!("SELECT {texts} FROM {from} AS t WHERE false"),
        false => format!(
            "SELECT given.number, {texts} FROM {} JOIN {from} AS t ON {}",
            keys.from,
            table.compare_keys(&key, "=", &keys.values).join(" AND ")
        ),
    };
    let ids = Vec::from_iter(incomplete().filter_map(|it| Some(it.transaction?.id)));
    let visible = until_visible(catalog, &ids);
    catalog.with_timeout(visible).await??;
    for (found, row) in keys.query(catalog, &statement).await? {
        let Some((at, indices)) = missing.get(found) else {
            continue;
        };
        for (column, index) in (1..).zip(&wanted).filter(|it| indices.contains(it.1)) {
            changes[*at]
                .fetched
                .push((*index, catalog.get(&row, column)?));
        }
    }
    let before = changes.len();
    changes.retain(|change| {
        let was_logged = |&index: &usize| change.relation.typed[index].is_some();
        !change.fetched.is_empty() || !change.missing().iter().any(was_logged)
    });
    if changes.len() < before {
        let cause = format!(
            "updates of `{}` are left out, because the log lacks their unchanged large values and their \
             rows have since been deleted; to get those too, set its `REPLICA IDENTITY FULL`",
            table.name
        );
        gaps.report(Some((before - changes.len()) as u64), &cause);
    }
    Ok(())
}

/// A commit is in the log a moment before other sessions see it, or longer with a synchronous standby.
async fn until_visible(catalog: &Connection, transactions: &[u32]) -> Result<(), ConnectorError> {
    loop {
        for row in catalog.rows(SNAPSHOT, &[]).await? {
            let (next, running): (i64, Vec<i64>) = (catalog.get(&row, 0)?, catalog.get(&row, 1)?);
            // The log has only the low 32 bits of an id, which wrap around.
            let has_ended = |&id: &u32| {
                (id.wrapping_sub(next as u32) as i32) < 0
                    && running.iter().all(|&it| it as u32 != id)
            };
            if transactions.iter().all(has_ended) {
                return Ok(());
            }
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}
