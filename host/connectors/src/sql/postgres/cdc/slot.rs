//! The step's replication slot, and whether a stored position can be resumed from it.

use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio_postgres::types::Type;
use weir_core::ConnectorError;

use super::{
    pgoutput::malformed,
    position::{LogPosition, Lsn, Mark},
    publication,
    wire::Wire,
};
use crate::sql::postgres::connection::{Connection, Postgres};

const SLOT: &str = "SELECT confirmed_flush_lsn::text, wal_status IS NOT DISTINCT FROM 'lost' \
    OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL, active \
    FROM pg_replication_slots s WHERE slot_name = $1";

/// The server takes a moment to notice that a step has ended. A reset waits this often for that.
const RELEASE_CHECKS: usize = 30;
const RELEASE_INTERVAL: Duration = Duration::from_millis(100);

/// Slots are named within the whole cluster, in at most 63 of the characters `a-z`, `0-9` and `_`.
pub(super) fn name(tenant: Option<&str>, step: &str, database: &str) -> String {
    let full = Vec::from_iter(tenant.into_iter().chain([step])).join("_");
    let plain = full
        .to_ascii_lowercase()
        .replace(|it: char| !it.is_ascii_alphanumeric(), "_");
    let hash = Sha256::digest(serde_json::json!([tenant, step, database]).to_string());
    format!("weir_{plain:.40}_{hash:.16x}")
}

/// Whether [`name`] could have given this, so that it is safe in a statement.
pub(super) fn is_name(text: &str) -> bool {
    text.starts_with("weir_")
        && text
            .bytes()
            .all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'_'))
}

pub(super) fn needs_reset(cause: &str) -> ConnectorError {
    ConnectorError::NeedsOperator(format!(
        "{cause}; to start anew with a snapshot, run `weir checkpoint reset`"
    ))
}

pub(super) struct Slot {
    /// `None` while it is being created.
    pub confirmed: Option<Lsn>,
    is_invalid: bool,
    is_active: bool,
}

impl Slot {
    pub async fn find(catalog: &Connection, name: &str) -> Result<Option<Self>, ConnectorError> {
        let Some(row) = catalog.rows(SLOT, &[(&name, Type::TEXT)]).await?.pop() else {
            return Ok(None);
        };
        let confirmed: Option<&str> = catalog.get(&row, 0)?;
        Ok(Some(Self {
            confirmed: confirmed.map(str::parse).transpose()?,
            is_invalid: catalog.get(&row, 1)?,
            is_active: catalog.get(&row, 2)?,
        }))
    }
}

/// Fails unless the slot still has every change after `position`. The server would skip them silently.
pub(super) async fn check(
    catalog: &Connection,
    position: &LogPosition,
) -> Result<(), ConnectorError> {
    let (name, lsn) = (&position.slot, position.mark.lsn);
    let cause = match Slot::find(catalog, name).await? {
        None => "is gone, as after a failover or a restore".to_owned(),
        Some(slot) if slot.is_invalid => {
            "has been invalidated, as by `max_slot_wal_keep_size`".to_owned()
        }
        Some(Slot {
            confirmed: Some(confirmed),
            ..
        }) if confirmed > lsn => {
            format!(
                "is at {confirmed}, because another reader has used it or the checkpoint is an old one"
            )
        }
        Some(_) => return Ok(()),
    };
    Err(needs_reset(&format!(
        "the replication slot `{name}` {cause}, so the changes after {lsn} are lost"
    )))
}

/// Returns what it has dropped.
pub(super) async fn release(
    database: &Postgres,
    name: &str,
) -> Result<Option<String>, ConnectorError> {
    let catalog = database.open().await?;
    let mut slot = Slot::find(&catalog, name).await?;
    for _ in 0..RELEASE_CHECKS {
        if slot.as_ref().is_some_and(|it| it.is_active) {
            tokio::time::sleep(RELEASE_INTERVAL).await;
            slot = Slot::find(&catalog, name).await?;
        }
    }
    match &slot {
        Some(slot) if slot.is_active => {
            return Err(ConnectorError::Permanent(
                "it is in use; stop the step on every host first".into(),
            ));
        }
        Some(_) => {
            catalog
                .execute(&format!("SELECT pg_drop_replication_slot('{name}')"))
                .await?
        }
        None => {}
    }
    publication::drop_own(&catalog, name).await?;
    Ok(slot.map(|_| format!("its replication slot `{name}`")))
}

/// Which log the server has.
pub(super) struct Cluster {
    pub system: String,
    pub timeline: u32,
    end: Lsn,
}

impl Cluster {
    pub async fn identify(wire: &mut Wire) -> Result<Self, ConnectorError> {
        let rows = wire.query("IDENTIFY_SYSTEM").await?;
        let Some([system, timeline, end, ..]) = rows.first().map(Vec::as_slice) else {
            return Err(malformed());
        };
        Ok(Self {
            system: system.clone(),
            timeline: timeline.parse().map_err(|_| malformed())?,
            end: end.parse()?,
        })
    }

    /// Fails unless the server's log has all that was delivered up to `position`.
    pub async fn check(
        &self,
        wire: &mut Wire,
        position: &LogPosition,
    ) -> Result<(), ConnectorError> {
        let lsn = position.mark.lsn;
        if self.system != position.system {
            return Err(needs_reset(&format!(
                "the position {lsn} is in the log of another cluster"
            )));
        }
        let mut shared_end = (self.timeline == position.timeline).then_some(self.end);
        if self.timeline > position.timeline {
            let history = wire
                .query(&format!("TIMELINE_HISTORY {}", self.timeline))
                .await?;
            // Each line has an earlier timeline, and where the server left it.
            let lines = history
                .iter()
                .flat_map(|it| it.last())
                .flat_map(|it| it.lines());
            let prefix = format!("{}\t", position.timeline);
            let mut ends = lines.filter_map(|it| it.strip_prefix(&prefix)?.split('\t').next());
            shared_end = ends.next().map(str::parse).transpose()?;
        }
        match shared_end.is_some_and(|end| position.mark <= Mark::before(end)) {
            true => Ok(()),
            false => Err(needs_reset(&format!(
                "a failover or a restore has taken the database back to before the position {lsn}"
            ))),
        }
    }
}
