//! Steps with state, between a fake source of each kind, a counting child and a store that crashes.

mod child;
mod failures;
mod host;
mod log;
mod reference;
mod simulation;
mod sources;
mod time;
mod world;
