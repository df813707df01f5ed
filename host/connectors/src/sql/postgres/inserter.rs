//! Inserts rows into one table, and finds those that the server refuses.

use std::collections::HashSet;

use tokio_postgres::{
    error::DbError,
    types::{ToSql, Type},
};
use weir_core::{
    ConnectorError, RowFailure,
    records::{Records, Value},
};

use super::{
    connection::Connection,
    delete::{Action, Deleter},
    insert::Target,
};
use crate::common::outgoing::unsendable;

/// With deferred constraints, a row could fail the commit, where it cannot be found.
pub(super) const BEGIN: &str = "BEGIN; SET CONSTRAINTS ALL IMMEDIATE";

pub(super) struct Inserter {
    pub statement: String,
    pub targets: Vec<Target>,
    pub key: Vec<usize>,
    pub version: Option<usize>,
    pub deleter: Option<Deleter>,
}

/// A record's index in its batch, its values as text, and what it does to the table.
pub(super) type Row = (usize, Vec<Option<String>>, Action);

impl Inserter {
    /// Also returns the records that cannot be sent.
    pub fn rows(&self, records: &Records) -> (Vec<Row>, Vec<RowFailure>) {
        let (mut rows, mut failures) = (Vec::new(), Vec::new());
        for row in 0..records.rows() {
            match self.texts(records, row) {
                Ok(texts) => rows.push(texts),
                Err(cause) => failures.push(unsendable(row, &cause)),
            }
        }
        (rows, failures)
    }

    fn texts(&self, records: &Records, row: usize) -> Result<Row, String> {
        let action = match &self.deleter {
            Some(deleter) => Action::of(records.value(deleter.field, row))?,
            None => Action::Store,
        };
        let text = |(at, target): (usize, &Target)| {
            let text = match records.value(target.index, row) {
                _ if action == Action::Truncate => Ok(None),
                _ if action == Action::Delete && !self.key.contains(&at) => Ok(None),
                Value::Null if action == Action::Delete => {
                    Err("is null, so it is not known which row to delete".to_owned())
                }
                Value::Null if self.version == Some(at) => {
                    Err("is null, so it is not known whether the record is newer".to_owned())
                }
                value => target.text(value),
            };
            text.map_err(|cause| format!("its `{}` {cause}", target.column.name))
        };
        let texts = self.targets.iter().enumerate().map(text);
        Ok((row, texts.collect::<Result<_, _>>()?, action))
    }

    /// Inserts all rows, or none. Returns the reason if a row is refused. With a `deleter`, the
    /// caller must then roll back.
    pub async fn insert(
        &self,
        connection: &Connection,
        rows: &[Row],
    ) -> Result<Option<Refusal>, ConnectorError> {
        if rows.is_empty() || !self.deleter.as_ref().is_some_and(|it| it.cascades) {
            return self.insert_together(connection, rows).await;
        }
        for part in rows.chunk_by(|a, b| a.2 != Action::Store || b.2 == Action::Store) {
            if let Some(refusal) = self.insert_together(connection, part).await? {
                return Ok(Some(refusal));
            }
        }
        Ok(None)
    }

    /// Makes all deletions first, and then stores the rows that outlast them.
    async fn insert_together(
        &self,
        connection: &Connection,
        rows: &[Row],
    ) -> Result<Option<Refusal>, ConnectorError> {
        let mut rows = Vec::from_iter(rows);
        if let Some(deleter) = &self.deleter
            && let Some(refusal) = self.delete(connection, deleter, &mut rows).await?
        {
            return Ok(Some(refusal));
        }
        // One statement cannot update a row twice, so only the last record of each key is sent.
        // With a `version`, the statement makes that choice itself.
        let mut keys = HashSet::new();
        let is_last = |row: &&Row| {
            let key: Option<Vec<_>> = self.key.iter().map(|&at| row.1[at].clone()).collect();
            self.key.is_empty() || self.version.is_some() || key.is_none_or(|it| keys.insert(it))
        };
        let last = Vec::from_iter(rows.into_iter().rev().filter(is_last));
        let array = |at: usize| Vec::from_iter(last.iter().rev().map(|row| row.1[at].as_deref()));
        let arrays = Vec::from_iter((0..self.targets.len()).map(array));
        Ok(try_execute(connection, &self.statement, &arrays)
            .await?
            .err())
    }

    /// Makes the deletions, and leaves in `rows` the records that come after the last one of their key.
    async fn delete(
        &self,
        connection: &Connection,
        deleter: &Deleter,
        rows: &mut Vec<&Row>,
    ) -> Result<Option<Refusal>, ConnectorError> {
        if let Some(last) = rows.iter().rposition(|it| it.2 == Action::Truncate) {
            rows.drain(..=last);
            if let Err(refusal) = try_execute(connection, &deleter.delete_all, &[]).await? {
                return Ok(Some(refusal));
            }
        }
        // Without rows it runs too, which checks the statement on connecting.
        if !rows.is_empty() && rows.iter().all(|it| it.2 == Action::Store) {
            return Ok(None);
        }
        let array = |&at: &usize| Vec::from_iter(rows.iter().map(|row| row.1[at].as_deref()));
        let mut arrays = Vec::from_iter(self.key.iter().map(array));
        let flags = rows.iter().map(|it| (it.2 == Action::Delete).then_some(""));
        arrays.push(flags.collect());
        let superseded = match try_execute(connection, &deleter.delete_keys, &arrays).await? {
            Ok(found) => found,
            Err(refusal) => return Ok(Some(refusal)),
        };
        let numbers = superseded.iter().map(|it| connection.get::<i64>(it, 0));
        let numbers = numbers.collect::<Result<HashSet<_>, _>>()?;
        let mut each = 1..;
        rows.retain(|_| each.next().is_some_and(|it| !numbers.contains(&it)));
        Ok(None)
    }

    /// Explains a refusal. The server does not name the column of a value that does not fit, so
    /// each value is tried alone.
    async fn reason(
        &self,
        connection: &Connection,
        row: &Row,
        refusal: Refusal,
    ) -> Result<String, ConnectorError> {
        if !refusal.is_invalid_value {
            return Ok(refusal.cause);
        }
        for (target, text) in self.targets.iter().zip(&row.1) {
            let arrays = [vec![text.as_deref()]];
            if let Err(Refusal { cause, .. }) =
                try_execute(connection, &target.validation(), &arrays).await?
            {
                connection.execute("ROLLBACK TO part").await?;
                let (name, full_type) = (&target.column.name, &target.full_type);
                return Ok(format!("column `{name}`, of type {full_type}: {cause}"));
            }
        }
        Ok(refusal.cause)
    }

    /// Inserts the rows that the server accepts, in the open transaction. Returns the others, each with
    /// whether it collides with another row.
    pub async fn insert_by_bisection(
        &self,
        connection: &Connection,
        rows: &[Row],
    ) -> Result<Vec<(RowFailure, bool)>, ConnectorError> {
        connection.execute("SAVEPOINT part").await?;
        let (mut parts, mut failures) = (vec![rows], Vec::new());
        while let Some(part) = parts.pop() {
            let Some(refusal) = self.insert(connection, part).await? else {
                connection.execute("RELEASE part; SAVEPOINT part").await?;
                continue;
            };
            connection.execute("ROLLBACK TO part").await?;
            match part {
                [row] => {
                    let is_conflict = refusal.is_conflict;
                    let reason = self.reason(connection, row, refusal).await?;
                    let reason = format!("PostgreSQL refused its record: {reason}");
                    failures.push((RowFailure::new(row.0, reason), is_conflict));
                }
                [] => return Err(ConnectorError::Permanent(refusal.cause)),
                _ => parts.extend([&part[part.len() / 2..], &part[..part.len() / 2]]),
            }
        }
        Ok(failures)
    }
}

async fn try_execute(
    connection: &Connection,
    statement: &str,
    arrays: &[Vec<Option<&str>>],
) -> Result<Result<Vec<tokio_postgres::Row>, Refusal>, ConnectorError> {
    let values = arrays
        .iter()
        .map(|it| (it as &(dyn ToSql + Sync), Type::TEXT_ARRAY));
    let values = Vec::from_iter(values);
    let call = connection.client.query_typed(statement, &values);
    match connection.with_timeout(call).await? {
        Ok(rows) => Ok(Ok(rows)),
        Err(error) => (error.as_db_error().and_then(refusal).map(Err))
            .ok_or_else(|| connection.database.classify(&error)),
    }
}

pub(super) struct Refusal {
    cause: String,
    /// One value does not fit its column's type or domain.
    is_invalid_value: bool,
    /// It breaks a unique or an exclusion constraint.
    is_conflict: bool,
}

/// `None` unless a row caused the error. The server's text is used only for constraints, because
/// other messages may quote a value.
fn refusal(error: &DbError) -> Option<Refusal> {
    let code = error.code().code();
    let cause = match code {
        "22001" => "a text is too long for its column",
        "22003" => "a number is out of its column's range",
        "54000" => "a value is too large for its index",
        "21000" => "its key comes twice",
        "P0001" => "a trigger raised an exception",
        // A missing right has the same code.
        "42501" if error.routine() == Some("ExecWithCheckOptions") => {
            "a row-level security policy forbids it"
        }
        _ if code.starts_with("22") => "a value does not fit its column's type",
        _ if code.starts_with("23") || code.starts_with("44") => error.message(),
        _ => return None,
    };
    Some(Refusal {
        cause: format!("{cause} (SQLSTATE {code})"),
        is_invalid_value: code.starts_with("22") || error.datatype().is_some(),
        is_conflict: matches!(code, "23505" | "23P01"),
    })
}
