//! `type = "postgres"`, `"mssql"`, `"oracle"` and `"trino"`. PostgreSQL is also a sink, and
//! `postgres/cdc` reads its log.
//!
//! The four sources share one poller (`poller.rs`). Each database's folder adds a `Dialect` that
//! writes its SQL, and a `Session` that runs it. A database keeps no record of what was read, so
//! settling a row advances the stored position in `position.rs`.
//!
//! | Term | Meaning |
//! |---|---|
//! | Sort key | A row's cursor, followed by its key. Rows are read in this order. |
//! | Final row | A row below the watermark. No new row will appear before it. |
//! | Provisional row | A row at or above the watermark. Late rows may still appear before it. |

mod cell;
mod column;
mod config;
mod connector;
mod dialect;
mod fields;
mod identifier;
mod identity;
mod lookup;
#[cfg(feature = "mssql")]
mod mssql;
#[cfg(feature = "oracle")]
mod oracle;
mod page;
mod poller;
mod position;
#[cfg(feature = "postgres")]
mod postgres;
mod query;
mod recount;
mod scan;
mod session;
mod source;
mod table;
#[cfg(test)]
mod testing;
mod time;
#[cfg(feature = "trino")]
mod trino;
mod url;
mod watermark;

#[cfg(feature = "postgres-cdc")]
pub use self::config::PostgresCdcSourceConfig;
pub use self::{config::PostgresSinkConfig, connector::*};
