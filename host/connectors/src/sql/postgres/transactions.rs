//! Exactly-once delivery to the tables of one database. A transaction holds the rows of all sinks, and
//! the step's positions and state in `own_tables`.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use async_trait::async_trait;
use tokio::sync::{Mutex, mpsc};
use tokio_postgres::types::Type;
use weir_core::{
    ChangelogAccess, ChangelogPosition, Committed, ConnectorError, Positions, Restored,
    ShardChanges, ShardId, SinkRefusal, TransactionalServer, Transactions, Written,
    records::Records,
};
use weir_manifest::{Key, Problem};

use super::{
    connection::{Connection, Postgres},
    inserter::{BEGIN, Inserter, Row},
    own_tables::{self, OwnTables, state_partition},
    sink::PostgresSink,
};
use crate::common::BuildContext;

/// The server ends the transaction of a host that is frozen, whose locks would hold up its successor.
const SESSION: &str = "SET idle_in_transaction_session_timeout = '10s'";

/// Running steps share this lock, and whoever replaces their state or positions needs it alone.
const SHARE_LOCK: &str =
    "SELECT 1 WHERE pg_try_advisory_lock_shared(hashtextextended('weir ' || $1, 0))";
const TAKE_LOCK: &str = "SELECT 1 WHERE pg_try_advisory_lock(hashtextextended('weir ' || $1, 0))";

#[derive(Clone)]
pub(super) struct SinkDatabase {
    database: Postgres,
    sinks: Vec<PostgresSink>,
    step: String,
    has_state: bool,
    /// The source moves partitions between hosts, so losing one is no reason to stop.
    has_group: bool,
}

impl SinkDatabase {
    pub fn plan(
        sinks: &[(&Key, &PostgresSink)],
        context: BuildContext<'_>,
    ) -> Result<Self, Problem> {
        let database = &sinks[0].1.database;
        let session = |it: &Postgres| (place(it), it.server.username.clone(), it.timezone.clone());
        if let Some((key, _)) =
            (sinks.iter()).find(|it| session(&it.1.database) != session(database))
        {
            let cause = "exactly-once delivery writes all tables in one transaction, which cannot span \
                         databases, logins or time zones";
            let fix =
                "give every sink and the dead letters the same `url`, `username` and `timezone`";
            return Err(key.join("url").problem(cause).fix(fix));
        }
        Ok(Self {
            database: database.clone(),
            sinks: sinks.iter().map(|it| it.1.clone()).collect(),
            step: context.full_name(),
            has_state: context.manifest.has_state(),
            has_group: context.manifest.source.kind() == "kafka" && context.will_read_source,
        })
    }

    async fn lock(
        &self,
        connection: &Connection,
        access: Option<ChangelogAccess>,
    ) -> Result<(), ConnectorError> {
        let (statement, refusal) = match access {
            Some(ChangelogAccess::Read) => return Ok(()),
            Some(_) => (
                TAKE_LOCK,
                ConnectorError::Permanent(
                    "the step is running; stop it on every host first".into(),
                ),
            ),
            None => (
                SHARE_LOCK,
                ConnectorError::Transient(
                    "a redrive, an import or a reset of the step is running".into(),
                ),
            ),
        };
        let taken = (connection.rows(statement, &[(&self.step, Type::TEXT)])).await?;
        taken.first().map(drop).ok_or(refusal)
    }
}

fn place(database: &Postgres) -> String {
    let server = &database.server;
    format!(
        "{}{}",
        server.remote.endpoint,
        server.url.path().trim_end_matches('/')
    )
}

#[async_trait]
impl TransactionalServer for SinkDatabase {
    fn description(&self) -> String {
        format!("the database {}", place(&self.database))
    }

    async fn connect(
        &self,
        access: Option<ChangelogAccess>,
    ) -> Result<Arc<dyn Transactions>, ConnectorError> {
        let (mut connection, mut inserters) = (self.database.open().await?, Vec::new());
        connection.execute(SESSION).await?;
        own_tables::create(&connection, self.has_state).await?;
        self.lock(&connection, access).await?;
        // State can be read and reset while a table is missing.
        if matches!(access, None | Some(ChangelogAccess::Write)) {
            for sink in &self.sinks {
                inserters.push(sink.prepare(&mut connection).await?);
            }
        }
        Ok(Arc::new(DatabaseTransactions {
            connection,
            inserters,
            is_open: AtomicBool::new(false),
            tables: OwnTables::new(&self.step),
            spare: Mutex::default(),
            is_reading: access == Some(ChangelogAccess::Read),
            has_group: self.has_group,
        }))
    }
}

struct DatabaseTransactions {
    connection: Connection,
    inserters: Vec<Inserter>,
    is_open: AtomicBool,
    tables: OwnTables,
    /// For claims and restores, which must be outside the open transaction. It is taken out while it
    /// is used, so that it is closed if that is interrupted.
    spare: Mutex<Option<Connection>>,
    is_reading: bool,
    has_group: bool,
}

impl DatabaseTransactions {
    async fn with_spare<T>(
        &self,
        work: impl AsyncFnOnce(&Connection) -> Result<T, ConnectorError>,
    ) -> Result<T, ConnectorError> {
        let mut spare = self.spare.lock().await;
        let connection = match spare.take().filter(|it| !it.client.is_closed()) {
            Some(connection) => connection,
            None => self.connection.database.open().await?,
        };
        let done = work(&connection).await?;
        *spare = Some(connection);
        Ok(done)
    }

    /// Tries the rows of each table in parts. A record may depend on those of an earlier table.
    async fn find_refusals(&self, rows: &[Vec<Row>]) -> Result<Vec<SinkRefusal>, ConnectorError> {
        let (connection, mut refusals) = (&self.connection, Vec::new());
        connection.execute(&format!("ROLLBACK; {BEGIN}")).await?;
        for (sink, (inserter, rows)) in self.inserters.iter().zip(rows).enumerate() {
            let refused = inserter.insert_by_bisection(connection, rows).await?;
            refusals.extend(
                refused
                    .into_iter()
                    .map(|(failure, is_conflict)| SinkRefusal {
                        sink,
                        failure,
                        is_conflict,
                    }),
            );
        }
        Ok(refusals)
    }

    fn fenced(&self) -> ConnectorError {
        match self.has_group {
            true => ConnectorError::Transient("its partitions have moved to another host".into()),
            false => ConnectorError::NeedsOperator(
                "another host has taken the step over; run it on one host only, or if that is \
                 another step, give each its own `name`"
                    .into(),
            ),
        }
    }
}

#[async_trait]
impl Transactions for DatabaseTransactions {
    async fn write(&self, records: Vec<Records>) -> Result<Written, ConnectorError> {
        let (connection, mut rows, mut refusals) = (&self.connection, Vec::new(), Vec::new());
        for (sink, (inserter, records)) in self.inserters.iter().zip(&records).enumerate() {
            let (sendable, failures) = inserter.rows(records);
            refusals.extend(SinkRefusal::all(sink, failures));
            rows.push(sendable);
        }
        if !refusals.is_empty() {
            return Ok(refusals.into());
        }
        connection.execute(BEGIN).await?;
        for (inserter, own) in self.inserters.iter().zip(&rows) {
            if !own.is_empty() && inserter.insert(connection, own).await?.is_some() {
                refusals = self.find_refusals(&rows).await?;
                break;
            }
        }
        // Rows that are accepted in parts, as when two have one key, are written by now.
        match refusals.is_empty() {
            true => self.is_open.store(true, Relaxed),
            false => connection.execute("ROLLBACK").await?,
        }
        Ok(refusals.into())
    }

    async fn commit(
        &self,
        changes: Arc<Vec<ShardChanges>>,
        positions: Positions,
    ) -> Result<Committed, ConnectorError> {
        let (connection, mut committed) = (&self.connection, Committed::new());
        if !self.is_open.swap(false, Relaxed) {
            connection.execute(BEGIN).await?;
        }
        let texts = positions.into_iter();
        let texts = texts.map(|(name, it)| (name, (!it.is_null()).then(|| it.to_string())));
        let mut texts = Vec::from_iter(texts);
        for changes in changes.iter().filter(|it| !it.changes.is_empty()) {
            self.tables.store_changes(connection, changes).await?;
            let version = fastrand::u64(..).to_string();
            committed.push((changes.shard, ChangelogPosition(version.clone().into())));
            texts.push((state_partition(changes.shard), Some(version)));
        }
        // Last, because it locks the rows that another host would claim.
        if !self.tables.store_positions(connection, texts).await? {
            return Err(self.fenced());
        }
        connection.execute("COMMIT").await.map(|()| committed)
    }

    async fn claim(&self, partitions: &[String]) -> Result<Positions, ConnectorError> {
        let claimed = self.with_spare(async |it| self.tables.claim(it, partitions).await);
        let parse = |(name, text): (String, String)| match text.parse() {
            Ok(position) => Ok((name, position)),
            Err(_) => Err(ConnectorError::NeedsOperator(format!(
                "the step's position of {name} in `weir_positions` is damaged; put it back, or to \
                 start anew, run `weir checkpoint reset`"
            ))),
        };
        claimed.await?.into_iter().map(parse).collect()
    }

    async fn restore(
        &self,
        shard: ShardId,
        cached: Option<ChangelogPosition>,
        parts: mpsc::Sender<Restored>,
    ) -> Result<(), ConnectorError> {
        if !self.is_reading {
            self.claim(&[state_partition(shard)]).await?;
        }
        let restoring =
            self.with_spare(async |it| self.tables.restore(it, shard, cached, parts).await);
        restoring.await
    }

    async fn forget_positions(&self) -> Result<(), ConnectorError> {
        self.tables.forget_positions(&self.connection).await
    }
}
