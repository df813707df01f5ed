//! The tables in which exactly-once steps keep their positions and their state. Users store them, so
//! [`FORMAT`] covers their columns and all that is in them.
//!
//! `weir_positions` has a row for each partition of a step, and one named `state N` for each shard of its
//! state. Whoever claims a row raises its `epoch`, and a commit holds only if no epoch has changed. The
//! position of `state N` is a number that each commit to that shard replaces, and that tells whether a
//! cache is current.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Mutex,
};

use tokio::sync::mpsc;
use tokio_postgres::{error::SqlState, types::Type};
use weir_core::{Change, ChangelogPosition, ConnectorError, Restored, ShardChanges, ShardId, lock};

use super::connection::Connection;

const FORMAT: i32 = 1;

const POSITIONS: &str = "CREATE TABLE IF NOT EXISTS weir_positions (step text, partition text, \
    format integer NOT NULL, epoch bigint NOT NULL, position text, PRIMARY KEY (step, partition));";

/// A key may be too long for an index, so `id` is its start and, if there is more, its digest.
const STATE: &str = "CREATE TABLE IF NOT EXISTS weir_state (step text, shard integer, id bytea, \
    key bytea NOT NULL, value bytea NOT NULL, PRIMARY KEY (step, shard, id));";

/// Two hosts that create the same table at once would collide.
const CREATING: &str = "SELECT pg_advisory_xact_lock(hashtext('weir_positions'));";

const CLAIM: &str = "
    INSERT INTO weir_positions AS own (step, partition, format, epoch)
    SELECT $1, name, $3, 1 FROM unnest($2) AS name ORDER BY name
    ON CONFLICT (step, partition) DO UPDATE SET epoch = own.epoch + 1
    RETURNING partition, position, epoch, format";

const STORE_POSITIONS: &str = "
    UPDATE weir_positions AS own SET position = new.position
    FROM unnest($2, $3, $4) AS new (partition, epoch, position)
    WHERE (own.step, own.partition, own.epoch) = ($1, new.partition, new.epoch) RETURNING 1";

const STORE_CHANGES: &str = "
    WITH changes AS (
        SELECT *, CASE WHEN length(key) > 64 THEN substr(key, 1, 64) || sha256(key) ELSE key END AS id
        FROM unnest($3, $4) AS given (key, value)
    ), deleted AS (
        DELETE FROM weir_state WHERE step = $1 AND shard = $2
        AND id = ANY (ARRAY(SELECT id FROM changes WHERE value IS NULL))
    )
    INSERT INTO weir_state (step, shard, id, key, value)
    SELECT $1, $2, id, key, value FROM changes WHERE value IS NOT NULL
    ON CONFLICT (step, shard, id) DO UPDATE SET value = EXCLUDED.value";

/// A part of a restore has up to this many entries, and no more once they have 4 MiB.
const READ_STATE: &str = "
    SELECT id, key, value FROM (
        SELECT *, sum(length(value)) OVER (ORDER BY id) - length(value) AS before FROM (
            SELECT * FROM weir_state WHERE step = $1 AND shard = $2 AND id > $3 ORDER BY id LIMIT 10000
        ) AS next
    ) AS sized WHERE before < 4194304 ORDER BY id";

/// One connection's view of one step's rows.
pub(super) struct OwnTables {
    step: String,
    /// By partition.
    epochs: Mutex<HashMap<String, i64>>,
}

pub(super) fn state_partition(shard: ShardId) -> String {
    format!("state {shard}")
}

/// Creates the tables that are missing, or says how to.
pub(super) async fn create(
    connection: &Connection,
    with_state: bool,
) -> Result<(), ConnectorError> {
    let tables = [("weir_positions", POSITIONS), ("weir_state", STATE)];
    let (mut names, mut statements) = (Vec::new(), Vec::new());
    for (name, statement) in &tables[..1 + usize::from(with_state)] {
        let exists = "SELECT 1 WHERE to_regclass($1) IS NOT NULL";
        if (connection.rows(exists, &[(name, Type::TEXT)]).await?).is_empty() {
            names.push(*name);
            statements.push(*statement);
        }
    }
    if names.is_empty() {
        return Ok(());
    }
    let (names, statements) = (names.join(", "), statements.join(" "));
    let all = format!("{CREATING} {statements}");
    let Err(error) = (connection.with_timeout(connection.client.batch_execute(&all))).await? else {
        tracing::info!("created the tables {names} for exactly-once delivery");
        return Ok(());
    };
    let denials = [
        SqlState::INSUFFICIENT_PRIVILEGE,
        SqlState::INVALID_SCHEMA_NAME,
    ];
    if !error.code().is_some_and(|it| denials.contains(it)) {
        return Err(connection.database.classify(&error));
    }
    let user = connection
        .rows("SELECT quote_ident(current_user)", &[])
        .await?;
    let user: &str = user.first().map_or(Ok(""), |it| connection.get(it, 0))?;
    Err(ConnectorError::Permanent(format!(
        "the login may not create the tables that exactly-once delivery needs; have their owner run \
         `{statements} GRANT SELECT, INSERT, UPDATE, DELETE ON {names} TO {user};`"
    )))
}

impl OwnTables {
    pub fn new(step: &str) -> Self {
        Self {
            step: step.to_owned(),
            epochs: Mutex::default(),
        }
    }

    /// Returns those of the partitions that have a position. It waits for a commit that is under way.
    pub async fn claim(
        &self,
        connection: &Connection,
        partitions: &[String],
    ) -> Result<BTreeMap<String, String>, ConnectorError> {
        let values = [
            (&self.step as _, Type::TEXT),
            (&partitions as _, Type::TEXT_ARRAY),
            (&FORMAT as _, Type::INT4),
        ];
        let mut positions = BTreeMap::new();
        for row in connection.rows(CLAIM, &values).await? {
            let (name, format): (String, i32) =
                (connection.get(&row, 0)?, connection.get(&row, 3)?);
            if format != FORMAT {
                return Err(ConnectorError::NeedsOperator(format!(
                    "the step's rows in `weir_positions` have format {format}, from a newer Weir; run \
                     the step with that"
                )));
            }
            lock(&self.epochs).insert(name.clone(), connection.get(&row, 2)?);
            let position: Option<String> = connection.get(&row, 1)?;
            positions.extend(position.map(|it| (name, it)));
        }
        Ok(positions)
    }

    /// In the open transaction. Returns false if another connection has claimed one of the partitions.
    pub async fn store_positions(
        &self,
        connection: &Connection,
        positions: Vec<(String, Option<String>)>,
    ) -> Result<bool, ConnectorError> {
        let (names, positions): (Vec<_>, Vec<_>) = positions.into_iter().unzip();
        let epochs = Vec::from_iter(names.iter().map(|it| lock(&self.epochs).get(it).copied()));
        let values = [
            (&self.step as _, Type::TEXT),
            (&names as _, Type::TEXT_ARRAY),
            (&epochs as _, Type::INT8_ARRAY),
            (&positions as _, Type::TEXT_ARRAY),
        ];
        Ok(connection.rows(STORE_POSITIONS, &values).await?.len() == names.len())
    }

    pub async fn forget_positions(&self, connection: &Connection) -> Result<(), ConnectorError> {
        let forget = "UPDATE weir_positions SET epoch = epoch + 1, position = NULL WHERE step = $1";
        (connection.rows(forget, &[(&self.step, Type::TEXT)]).await).map(drop)
    }

    /// In the open transaction.
    pub async fn store_changes(
        &self,
        connection: &Connection,
        ShardChanges { shard, changes }: &ShardChanges,
    ) -> Result<(), ConnectorError> {
        let keys = Vec::from_iter(changes.iter().map(|it| &it.key[..]));
        let entries = Vec::from_iter(changes.iter().map(|it| it.value.as_deref()));
        let values = [
            (&self.step as _, Type::TEXT),
            (&(*shard as i32) as _, Type::INT4),
            (&keys as _, Type::BYTEA_ARRAY),
            (&entries as _, Type::BYTEA_ARRAY),
        ];
        connection.rows(STORE_CHANGES, &values).await.map(drop)
    }

    /// Sends all of a shard's entries, as of one commit, unless the cache is at that commit.
    pub async fn restore(
        &self,
        connection: &Connection,
        shard: ShardId,
        cached: Option<ChangelogPosition>,
        parts: mpsc::Sender<Restored>,
    ) -> Result<(), ConnectorError> {
        (connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY")).await?;
        let version = "SELECT position FROM weir_positions WHERE step = $1 AND partition = $2";
        let (step, partition) = ((&self.step as _, Type::TEXT), state_partition(shard));
        let found = (connection.rows(version, &[step.clone(), (&partition, Type::TEXT)])).await?;
        let version: Option<&str> = found.first().map_or(Ok(None), |it| connection.get(it, 0))?;
        let version = version.map(|it| ChangelogPosition(it.into()));
        if version.is_some() && cached == version {
            return connection.execute("COMMIT").await;
        }
        let cancelled = |_| ConnectorError::Transient("the restore was cancelled".to_owned());
        parts.send(Restored::Clear).await.map_err(cancelled)?;
        let (mut last_id, mut is_complete) = (Vec::<u8>::new(), false);
        while !is_complete {
            let values = [
                step.clone(),
                (&(shard as i32), Type::INT4),
                (&last_id, Type::BYTEA),
            ];
            let (rows, mut changes) = (connection.rows(READ_STATE, &values).await?, Vec::new());
            for row in &rows {
                let (key, value): (&[u8], &[u8]) =
                    (connection.get(row, 1)?, connection.get(row, 2)?);
                let (key, value) = (key.into(), Some(value.into()));
                changes.push(Change { key, value });
            }
            last_id = rows
                .last()
                .map_or(Ok(Vec::new()), |it| connection.get(it, 0))?;
            is_complete = rows.is_empty();
            // Until then the position matches no commit, so an interrupted restore starts again.
            let position = version.clone().filter(|_| is_complete);
            let part = Restored::Changes {
                remaining: changes.len() as u64,
                changes,
                position: position.unwrap_or(ChangelogPosition(Vec::new())),
            };
            parts.send(part).await.map_err(cancelled)?;
        }
        connection.execute("COMMIT").await
    }
}
