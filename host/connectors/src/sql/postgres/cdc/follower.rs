//! The task behind one connection. It reads the snapshot and the log, and confirms the slot.

use std::{collections::HashSet, convert::Infallible, sync::Arc, time::Duration};

use bytes::BufMut;
use postgres_protocol::message::frontend::CopyData;
use serde_json::Value as Json;
use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout},
};
use weir_core::{
    ConnectorError, GapReporter, Messages,
    records::{ColumnBuilder, FieldType, Value},
};

use super::{
    backlog::LogBacklog,
    change::{Change, Op, Relation},
    decoder::Decoder,
    lookup,
    page::PageBuilder,
    pgoutput::Cell,
    position::{LogPosition, Lsn, Mark, SnapshotPosition},
    publication,
    reader::{Places, Progress, key_of},
    slot,
    snapshot::Snapshot,
    table::{self, Table},
    wire::{Outgoing, Wire},
};
use crate::sql::postgres::{connection::Connection, types::EPOCH_MICROS};

/// How often the server hears from the step, and is asked for the end of its log.
const INTERVAL: Duration = Duration::from_secs(1);

/// The server sends each change by itself. After a read of fewer bytes than this, a pause lets more
/// gather, which costs both sides less than waking for each.
const SMALL_READ_BYTES: usize = 32 << 10;
const GATHER_TIME: Duration = Duration::from_millis(1);

pub(super) struct Follower {
    pub catalog: Connection,
    /// In the order of the snapshot.
    pub tables: Vec<Table>,
    pub builder: PageBuilder,
    pub pages: mpsc::Sender<(Messages, Progress)>,
    pub durable: watch::Receiver<Json>,
    pub backlog: Arc<LogBacklog>,
    pub gaps: GapReporter,
    /// Whether a sink may have rows from beyond the stored position, which must hear of deletions. A
    /// keyed child must not, since its state has never had those rows.
    pub may_have_more: bool,
}

impl Follower {
    pub async fn run(
        mut self,
        mut wire: Wire,
        mut position: LogPosition,
    ) -> Result<Infallible, ConnectorError> {
        let (slot, mut snapshot) = (position.slot.clone(), None);
        if !position.has_slot() {
            // Otherwise a kill could leave a slot that the step does not know as its own.
            self.durable.wait_for(|it| !it.is_null()).await.ok();
            let first = Snapshot::take(&self.catalog.database, Some(&slot)).await?;
            tracing::info!("created the replication slot `{slot}`");
            (position.mark, self.may_have_more) = (Mark::before(first.lsn), false);
            snapshot = Some(first);
        }
        let lsn = position.mark.lsn;
        let start = format!(
            "START_REPLICATION SLOT {slot} LOGICAL {lsn} (proto_version '1', publication_names '{slot}')"
        );
        wire.query(&start).await?;
        // Only now can no other reader move the slot.
        slot::check(&self.catalog, &position).await?;
        let typed = &self.builder.schema.columns;
        let decoder = Decoder::new(
            wire.incoming,
            &self.catalog,
            &self.tables,
            typed,
            position.mark,
        );
        tokio::select! {
            failed = confirm(wire.outgoing, self.durable.clone()) => failed,
            failed = self.monitor(&slot) => failed,
            failed = self.read(decoder, snapshot, position) => failed,
        }
    }

    /// This also notices a shutdown, which would otherwise wait until the step has confirmed everything.
    async fn monitor(&self, slot: &str) -> Result<Infallible, ConnectorError> {
        loop {
            self.backlog.measure(&self.catalog, slot).await?;
            sleep(INTERVAL).await;
            publication::check(&self.catalog, slot, &self.tables).await?;
        }
    }

    async fn read(
        &self,
        mut decoder: Decoder<'_>,
        snapshot: Option<Snapshot>,
        mut position: LogPosition,
    ) -> Result<Infallible, ConnectorError> {
        if let Some(SnapshotPosition { table: done, .. }) = position.snapshot {
            let mut snapshot = match snapshot {
                Some(snapshot) => snapshot,
                None => Snapshot::take(&self.catalog.database, None).await?,
            };
            let remaining = self.tables.get(done..).unwrap_or_default();
            snapshot.lock(remaining).await?;
            table::check_unaltered(&self.catalog, remaining).await?;
            self.read_log(&mut decoder, snapshot.lsn, &mut position)
                .await?;
            for (index, table) in self.tables.iter().enumerate().skip(done) {
                self.read_table(&mut snapshot, (index, table), &mut position)
                    .await?;
            }
            position.snapshot = None;
            self.send(&[], Places::Log(Vec::new()), &mut position).await;
            tracing::info!(
                "has read the snapshot, and follows the log from {}",
                snapshot.lsn
            );
        }
        self.read_log(&mut decoder, Lsn(u64::MAX), &mut position)
            .await?;
        Err(decoder.incoming.ended())
    }

    /// Sends the changes of the transactions that committed before `until`.
    async fn read_log(
        &self,
        decoder: &mut Decoder<'_>,
        until: Lsn,
        position: &mut LogPosition,
    ) -> Result<(), ConnectorError> {
        let mut is_trickling = false;
        while decoder.mark.lsn < until {
            let Some(mut changes) = decoder.decode(until).await? else {
                if is_trickling {
                    sleep(GATHER_TIME).await;
                }
                is_trickling = decoder.incoming.fill().await? < SMALL_READ_BYTES;
                continue;
            };
            if let Some(snapshot) = &position.snapshot {
                self.keep_rows_read(&mut changes, snapshot).await?;
            }
            if let [table] = &self.tables[..] {
                let typed = &self.builder.schema.columns;
                lookup::fetch_missing(&self.catalog, table, typed, &mut changes, &self.gaps)
                    .await?;
            }
            position.mark = decoder.mark;
            let marks = changes.iter().map(|it| it.mark).collect();
            self.send(&changes, Places::Log(marks), position).await;
        }
        Ok(())
    }

    /// Drops the changes to rows that the rest of the snapshot will give.
    async fn keep_rows_read(
        &self,
        changes: &mut Vec<Change>,
        snapshot: &SnapshotPosition,
    ) -> Result<(), ConnectorError> {
        let mut unread = HashSet::new();
        let after = self.resumes_after(snapshot);
        if let Some(after) = after {
            let of_table = changes
                .iter()
                .filter(|it| it.relation.table == snapshot.table && it.op != Op::Truncate);
            let of_table = Vec::from_iter(of_table);
            if !of_table.is_empty() {
                let beyond = lookup::beyond(
                    &self.catalog,
                    &self.tables[snapshot.table],
                    &of_table,
                    after,
                )
                .await?;
                let beyond = beyond.into_iter().filter_map(|at| of_table.get(at));
                unread.extend(beyond.map(|it| (it.mark.lsn.0, it.mark.changes)));
            }
        }
        let begun = snapshot.table + usize::from(after.is_some());
        changes.retain(|it| {
            let was_read =
                it.relation.table < begun && !unread.contains(&(it.mark.lsn.0, it.mark.changes));
            was_read || (self.may_have_more && matches!(it.op, Op::Delete | Op::Truncate))
        });
        Ok(())
    }

    /// The key after which the snapshot goes on. `None` if its table is read from the start.
    fn resumes_after<'a>(&self, snapshot: &'a SnapshotPosition) -> Option<&'a [String]> {
        let table = self.tables.get(snapshot.table)?;
        snapshot
            .after
            .as_deref()
            .filter(|_| table.can_resume(snapshot))
    }

    async fn read_table(
        &self,
        snapshot: &mut Snapshot,
        (index, table): (usize, &Table),
        position: &mut LogPosition,
    ) -> Result<(), ConnectorError> {
        let typed = &self.builder.schema.columns;
        let relation = Relation::new(&self.catalog, (index, table), &table.columns, typed).await?;
        if let Some(gone) = relation.typed.iter().position(Option::is_none) {
            return Err(lookup::column_is_gone(&format!("`{}`", typed[gone].name)));
        }
        let stored = position.snapshot.take().unwrap_or_default();
        let after = self.resumes_after(&stored);
        let at = |table, key, after| Some(SnapshotPosition { table, key, after });
        // Without a key, rows that are read again could not replace their first copies.
        if after.is_none()
            && (stored.after.is_some() || (self.may_have_more && table.key.is_empty()))
        {
            position.snapshot = at(index, Vec::new(), None);
            let truncate = snapshot.change(Op::Truncate, &relation);
            self.send(&[truncate], Places::Keys(Vec::new()), position)
                .await;
        }
        snapshot.select(table, after).await?;
        let key = Vec::from_iter(table.key.iter().filter_map(|it| relation.find(&it.name)));
        loop {
            let rows = snapshot.page(&relation).await?;
            let Some(last) = rows.len().checked_sub(1) else {
                break;
            };
            let column = |&at: &usize| {
                ColumnBuilder::collect(FieldType::Binary, rows.iter().map(|it| text_of(it, at)))
            };
            let keys = Vec::from_iter(key.iter().map(column));
            position.snapshot = at(index, table.key_names(), Some(key_of(&keys, last)));
            self.send(&rows, Places::Keys(keys), position).await;
        }
        position.snapshot = at(index + 1, Vec::new(), None);
        self.send(&[], Places::Keys(Vec::new()), position).await;
        Ok(())
    }

    /// Waits for room. `position` is the one after `changes`, except for its count of messages.
    async fn send(&self, changes: &[Change], places: Places, position: &mut LogPosition) {
        let messages = match changes.is_empty() {
            true => Messages::default(),
            false => self.builder.build(changes, position.messages),
        };
        position.messages += changes.len() as u64;
        let progress = Progress {
            count: changes.len(),
            places,
            end: position.clone(),
        };
        self.pages.send((messages, progress)).await.ok();
    }
}

fn text_of(row: &Change, at: usize) -> Value<'_> {
    match row.new.as_ref().map(|it| it.cell(at)) {
        Some(Cell::Text(text)) => Value::Binary(text),
        _ => Value::Null,
    }
}

/// Tells the server how much of its log the step no longer needs. This goes on while the pipeline takes
/// no messages, or the server would end the connection at `wal_sender_timeout`.
async fn confirm(
    mut outgoing: Outgoing,
    mut durable: watch::Receiver<Json>,
) -> Result<Infallible, ConnectorError> {
    let mut asks_for_reply = true;
    loop {
        let lsn = durable.borrow_and_update()["lsn"]
            .as_str()
            .and_then(|it| it.parse::<Lsn>().ok());
        let mut status = vec![b'r'];
        // As written, flushed and applied. The server ignores zero.
        (0..3).for_each(|_| status.put_u64(lsn.unwrap_or_default().0));
        status.put_i64(jiff::Timestamp::now().as_microsecond() - EPOCH_MICROS);
        // The reply shows that the server is alive, and how far it has searched its log.
        status.push(asks_for_reply.into());
        outgoing
            .send(|out| CopyData::new(&status[..]).map(|it| it.write(out)))
            .await?;
        asks_for_reply = match timeout(INTERVAL, durable.changed()).await {
            Ok(Ok(())) => false,
            Ok(Err(_)) => std::future::pending().await,
            Err(_) => true,
        };
    }
}
