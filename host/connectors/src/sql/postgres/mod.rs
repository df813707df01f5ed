//! PostgreSQL: a source, a sink, a table of dead letters, and exactly-once `transactions`.

mod bulk_reader;
mod catalog;
mod connection;
mod connector;
mod dead_letter;
mod insert;
mod inserter;
mod own_tables;
mod sink;
mod source;
mod sslmode;
mod transactions;
mod types;

pub(super) use connection::Postgres;
