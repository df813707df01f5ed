//! Turns the stream into changes, and skips those that the stored position has passed.

use std::{collections::HashMap, sync::Arc};

use postgres_protocol::message::backend;
use weir_core::ConnectorError;

use super::{
    change::{Change, Op, Relation},
    fields::TypedColumn,
    lookup::MAX_LOOKUPS,
    pgoutput::{self, Event, LoggedColumn, Transaction, malformed},
    position::{Lsn, Mark},
    table::Table,
    wire::Incoming,
};
use crate::sql::postgres::connection::Connection;

pub(super) const PAGE_CHANGES: usize = 1000;

pub(super) struct Decoder<'a> {
    pub incoming: Incoming,
    catalog: &'a Connection,
    tables: &'a [Table],
    typed: &'a [TypedColumn],
    /// By the table's OID. `None` for a published table that is not in `tables`.
    relations: HashMap<u32, Option<Arc<Relation>>>,
    /// The open transaction, and how many changes it has had.
    open: Option<(Transaction, u64)>,
    /// The place after all that has been decoded.
    pub mark: Mark,
    changes: Vec<Change>,
    lookups: usize,
}

impl<'a> Decoder<'a> {
    pub fn new(
        incoming: Incoming,
        catalog: &'a Connection,
        tables: &'a [Table],
        typed: &'a [TypedColumn],
        mark: Mark,
    ) -> Self {
        Self {
            incoming,
            catalog,
            tables,
            typed,
            relations: HashMap::new(),
            open: None,
            mark,
            changes: Vec::new(),
            lookups: 0,
        }
    }

    /// Decodes up to a page of what has arrived, and no transaction that committed at `until` or later.
    /// `None` if no whole message has arrived.
    pub async fn decode(&mut self, until: Lsn) -> Result<Option<Vec<Change>>, ConnectorError> {
        let mut has_decoded = false;
        self.lookups = 0;
        while self.changes.len() < PAGE_CHANGES
            && self.lookups < MAX_LOOKUPS
            && self.mark.lsn < until
        {
            let event = match self.incoming.buffered()? {
                Some((backend::COPY_DATA_TAG, body)) => {
                    pgoutput::parse(body).ok_or_else(malformed)?
                }
                Some((backend::COPY_DONE_TAG | backend::COMMAND_COMPLETE_TAG, _)) => {
                    return Err(self.incoming.ended());
                }
                Some(_) => continue,
                None => break,
            };
            has_decoded = true;
            match event {
                Event::Relation {
                    table,
                    is_identity_full,
                    columns,
                } => {
                    self.describe(table, is_identity_full, columns).await?;
                }
                event => self.apply(event).ok_or_else(malformed)?,
            }
        }
        Ok(has_decoded.then(|| std::mem::take(&mut self.changes)))
    }

    async fn describe(
        &mut self,
        id: u32,
        is_identity_full: bool,
        mut columns: Vec<LoggedColumn>,
    ) -> Result<(), ConnectorError> {
        let Some((index, table)) = self.tables.iter().enumerate().find(|it| it.1.id == id) else {
            self.relations.insert(id, None);
            return Ok(());
        };
        if is_identity_full {
            let has_key =
                (table.key.iter()).all(|key| columns.iter().any(|it| it.name == key.name));
            for column in &mut columns {
                column.is_identity = has_key && table.key.iter().any(|it| it.name == column.name);
            }
        }
        let relation = Relation::new(self.catalog, (index, table), &columns, self.typed).await?;
        if let Some(Some(earlier)) = self.relations.insert(id, Some(relation))
            && let Some(added) = columns.iter().find(|it| earlier.find(&it.name).is_none())
            && !self.typed.is_empty()
        {
            tracing::warn!(
                "`{}` has the new column `{}`; it is in `after`, and becomes a field when the step starts again",
                table.name,
                added.name
            );
        }
        Ok(())
    }

    /// `None` if the event is out of place.
    fn apply(&mut self, event: Event) -> Option<()> {
        match event {
            Event::Keepalive(lsn) if self.open.is_none() => self.pass(lsn),
            Event::Begin(transaction) => {
                self.pass(transaction.lsn);
                self.open = Some((transaction, 0));
            }
            Event::Commit(end) => {
                self.open.take()?;
                self.pass(end);
            }
            Event::Truncate(tables) => {
                for table in tables {
                    if let Some(relation) = self.relations.get(&table)?.clone() {
                        self.push(Change::without_rows(Op::Truncate, relation, self.mark))?;
                    }
                }
            }
            Event::Row {
                table,
                old,
                is_old_whole,
                new,
                is_update,
            } => {
                let Some(relation) = self.relations.get(&table)?.clone() else {
                    return Some(());
                };
                if old
                    .iter()
                    .chain(&new)
                    .any(|it| it.width != relation.columns.len())
                {
                    return None;
                }
                let op = match new {
                    Some(_) if is_update => Op::Update,
                    Some(_) => Op::Insert,
                    None => Op::Delete,
                };
                let mut change = Change {
                    old,
                    is_old_whole,
                    new,
                    ..Change::without_rows(op, relation, self.mark)
                };
                // Whoever keeps something for each key must hear that the old key is gone.
                if change.changes_key() {
                    self.push(Change {
                        op: Op::Delete,
                        new: None,
                        ..change.clone()
                    })?;
                    change.op = Op::Insert;
                }
                self.push(change)?;
            }
            _ => {}
        }
        Some(())
    }

    fn pass(&mut self, lsn: Lsn) {
        self.mark = self.mark.max(Mark::before(lsn));
    }

    fn push(&mut self, mut change: Change) -> Option<()> {
        let (transaction, count) = self.open.as_mut()?;
        *count += 1;
        change.transaction = Some(*transaction);
        change.mark = Mark {
            lsn: transaction.lsn,
            changes: *count,
        };
        if change.mark > self.mark {
            self.mark = change.mark;
            self.lookups += usize::from(!change.missing().is_empty());
            self.changes.push(change);
        }
        Some(())
    }
}
