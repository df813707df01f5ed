//! The subcommands. `dispatch.rs` lists them all.

mod author;
mod check;
mod check_delivery;
mod check_state;
mod checkpoint;
mod deploy;
mod dispatch;
mod operate;
mod run;
mod serve;
mod state;
mod watch;

pub use dispatch::dispatch;
