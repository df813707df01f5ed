//! Steps with state or exactly-once delivery, between a fake source of each kind, a counting child and a store that crashes.

mod child;
mod exactly_once;
mod failures;
mod host;
mod log;
mod reference;
mod simulation;
mod sources;
mod time;
mod transactions;
mod world;
