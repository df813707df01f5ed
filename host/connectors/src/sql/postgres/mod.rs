//! PostgreSQL: two sources, a sink, a table of dead letters, and exactly-once `transactions`.

mod bulk_reader;
mod catalog;
#[cfg(feature = "postgres-cdc")]
mod cdc;
mod connection;
mod connector;
mod dead_letter;
mod delete;
mod insert;
mod inserter;
mod own_tables;
mod sink;
mod source;
mod sslmode;
mod transactions;
mod types;

pub(super) use connection::Postgres;
