//! PostgreSQL: a source, a sink, and a table of dead letters.

mod bulk_reader;
mod catalog;
mod connection;
mod connector;
mod dead_letter;
mod insert;
mod sink;
mod source;
mod sslmode;
mod types;

pub(super) use connection::Postgres;
