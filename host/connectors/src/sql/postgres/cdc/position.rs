//! The stored position. Users keep it in checkpoints, so every release must read this form.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use tokio_postgres::types::PgLsn;
use weir_core::ConnectorError;

use super::pgoutput::malformed;

pub(super) const VERSION: u32 = 1;

/// A place in the write-ahead log. It is written as PostgreSQL does, such as `0/16B3748`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(super) struct Lsn(pub u64);

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        PgLsn::from(self.0).fmt(f)
    }
}

impl FromStr for Lsn {
    type Err = ConnectorError;

    fn from_str(text: &str) -> Result<Self, ConnectorError> {
        let parsed = text.parse::<PgLsn>().map_err(|_| malformed())?;
        Ok(Self(parsed.into()))
    }
}

impl From<Lsn> for String {
    fn from(lsn: Lsn) -> Self {
        lsn.to_string()
    }
}

impl TryFrom<String> for Lsn {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map_err(|_| "this is not an LSN")
    }
}

/// A place among the changes: after all transactions that committed before `lsn`, and after the first
/// `changes` of the one that committed there. A change's own LSN would not do, since transactions
/// interleave, and `COPY` writes many rows at one LSN.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Mark {
    pub lsn: Lsn,
    pub changes: u64,
}

impl Mark {
    pub fn before(lsn: Lsn) -> Self {
        Self { lsn, changes: 0 }
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct LogPosition {
    pub version: u32,
    pub slot: String,
    /// The cluster's system identifier.
    pub system: String,
    pub timeline: u32,
    /// The tables' OIDs, in the order of the snapshot.
    pub tables: Vec<u32>,
    /// It is zero while the step is about to create its slot.
    #[serde(flatten)]
    pub mark: Mark,
    /// How many messages came before, which numbers them in logs.
    pub messages: u64,
    /// `None` once the snapshot is complete.
    pub snapshot: Option<SnapshotPosition>,
}

impl LogPosition {
    pub fn has_slot(&self) -> bool {
        self.mark != Mark::default()
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct SnapshotPosition {
    /// How many tables are complete.
    pub table: usize,
    /// The names of the next table's key columns.
    pub key: Vec<String>,
    /// Their values in the last row that was read. `None` if no row of that table was.
    pub after: Option<Vec<String>>,
}
