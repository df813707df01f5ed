//! How far the step is behind the end of the log.

use std::sync::Mutex;

use tokio::time::Instant;
use tokio_postgres::types::Type;
use weir_core::{ConnectorError, SourceBacklog, lock};

use super::position::Lsn;
use crate::sql::postgres::connection::Connection;

const ENDS: &str = "SELECT pg_current_wal_flush_lsn()::text, confirmed_flush_lsn::text \
    FROM pg_replication_slots WHERE slot_name = $1";

#[derive(Default)]
pub(super) struct LogBacklog(Mutex<Progress>);

#[derive(Default)]
struct Progress {
    /// The pipeline has every message before this place.
    read: Lsn,
    /// Where the log ended when it was last measured, and when that was.
    end: Option<(Lsn, Instant)>,
    caught_up_at: Option<Instant>,
    lag_bytes: Option<u64>,
}

impl Progress {
    fn reached_end(&self) -> Option<Instant> {
        self.end.filter(|it| it.0 <= self.read).map(|it| it.1)
    }
}

impl LogBacklog {
    pub fn set_read(&self, lsn: Lsn) {
        lock(&self.0).read = lsn;
    }

    pub async fn measure(&self, catalog: &Connection, slot: &str) -> Result<(), ConnectorError> {
        let now = Instant::now();
        for row in catalog.rows(ENDS, &[(&slot, Type::TEXT)]).await? {
            let lsn = |at| catalog.get::<&str>(&row, at)?.parse::<Lsn>();
            let (end, confirmed, mut progress) = (lsn(0)?, lsn(1)?, lock(&self.0));
            progress.caught_up_at = progress.reached_end().or(progress.caught_up_at);
            progress.end = Some((end, now));
            progress.lag_bytes = Some(end.0.saturating_sub(confirmed.0));
        }
        Ok(())
    }
}

impl SourceBacklog for LogBacklog {
    fn lag_bytes(&self) -> Option<u64> {
        lock(&self.0).lag_bytes
    }

    fn is_caught_up(&self) -> bool {
        lock(&self.0).reached_end().is_some()
    }

    fn caught_up_at(&self) -> Option<Instant> {
        let progress = lock(&self.0);
        progress.reached_end().or(progress.caught_up_at)
    }
}
