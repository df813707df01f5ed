//! Reads tables as they were at an exact place in the log.

use std::sync::Arc;

use postgres_protocol::message::backend;
use weir_core::ConnectorError;

use super::{
    change::{Change, Op, Relation},
    decoder::PAGE_CHANGES,
    lookup::is_after,
    pgoutput::{Tuple, malformed},
    position::{Lsn, Mark},
    table::{Table, column_of_t},
    wire::Wire,
};
use crate::sql::postgres::connection::Postgres;

pub(super) struct Snapshot {
    wire: Wire,
    /// It has the transactions that committed before this place.
    pub lsn: Lsn,
    rows: u64,
    is_reading: bool,
}

impl Snapshot {
    /// Only creating a slot gives such a snapshot. Without a `slot`, a temporary one serves.
    pub async fn take(database: &Postgres, slot: Option<&str>) -> Result<Self, ConnectorError> {
        let mut wire = Wire::open(database).await?;
        tracing::info!("taking a snapshot, which waits for the server's open transactions to end");
        let temporary = format!("weir_snapshot_{:016x}", fastrand::u64(..));
        let (name, kind) = slot.map_or((&*temporary, "TEMPORARY"), |it| (it, ""));
        wire.query("BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ")
            .await?;
        let create =
            format!("CREATE_REPLICATION_SLOT {name} {kind} LOGICAL pgoutput (SNAPSHOT 'use')");
        let created = wire.query(&create).await?;
        let lsn = created
            .first()
            .and_then(|it| it.get(1))
            .ok_or_else(malformed)?
            .parse()?;
        if slot.is_none() {
            wire.query(&format!("DROP_REPLICATION_SLOT {name}")).await?;
        }
        Ok(Self {
            wire,
            lsn,
            rows: 0,
            is_reading: false,
        })
    }

    /// Keeps the tables from being altered. One that was rewritten after the snapshot would look empty.
    pub async fn lock(&mut self, tables: &[Table]) -> Result<(), ConnectorError> {
        for Table { id, name, from, .. } in tables {
            let rewritten = format!(
                "LOCK TABLE {from} IN ACCESS SHARE MODE; SELECT 1 FROM pg_class \
                 WHERE oid IN (SELECT relid::oid FROM pg_partition_tree({id}) UNION SELECT {id}::oid) \
                   AND relfilenode <> pg_relation_filenode(oid)"
            );
            if !self.wire.query(&rewritten).await?.is_empty() {
                return Err(ConnectorError::Transient(format!(
                    "`{name}` was rewritten as the snapshot began"
                )));
            }
        }
        Ok(())
    }

    /// Starts to read the rows that come after the key `after`, in the order of their keys.
    pub async fn select(
        &mut self,
        table: &Table,
        after: Option<&[String]>,
    ) -> Result<(), ConnectorError> {
        let columns =
            Vec::from_iter(table.columns.iter().map(|it| column_of_t(&it.name))).join(", ");
        let (mut statement, key) = (
            format!("SELECT {columns} FROM {} AS t", table.from),
            table.key_columns(),
        );
        if let Some(after) = after {
            statement += &format!(" WHERE {}", is_after(table, &key, after));
        }
        if !key.is_empty() {
            statement += &format!(" ORDER BY {}", key.join(", "));
        }
        self.is_reading = true;
        self.wire.send(&statement).await
    }

    /// The next rows of that table. There are none at its end.
    pub async fn page(&mut self, relation: &Arc<Relation>) -> Result<Vec<Change>, ConnectorError> {
        let mut rows = Vec::new();
        while self.is_reading && rows.len() < PAGE_CHANGES {
            match self.wire.incoming.buffered()? {
                Some((backend::DATA_ROW_TAG, body)) => {
                    let row = Tuple::of_row(body).filter(|it| it.width == relation.columns.len());
                    let new = Some(row.ok_or_else(malformed)?);
                    rows.push(Change {
                        new,
                        ..self.change(Op::Read, relation)
                    });
                }
                Some((backend::READY_FOR_QUERY_TAG, _)) => self.is_reading = false,
                Some(_) => {}
                None if rows.is_empty() => drop(self.wire.incoming.fill().await?),
                None => break,
            }
        }
        Ok(rows)
    }

    /// Its place is just before the snapshot's, where no commit record can start.
    pub fn change(&mut self, op: Op, relation: &Arc<Relation>) -> Change {
        self.rows += 1;
        let mark = Mark {
            lsn: Lsn(self.lsn.0.saturating_sub(1)),
            changes: self.rows,
        };
        Change::without_rows(op, relation.clone(), mark)
    }
}
