//! A child with keyed state.
//!
//! `guest` implements the contract. For each call, `events` runs the author's methods on the states
//! in `slots`.

mod call;
mod context;
mod events;
mod guest;
mod key;
mod returned;
mod signature;
mod slots;

pub use context::Context;
pub use key::Key;

/// What `#[weir::keyed]` expands to.
pub mod glue {
    pub use super::{
        call::Call,
        events::{Ended, run},
        guest::{Component, KeyedChild},
        returned::{Merged, Returned},
        signature::{Signature, never, outputs_of},
    };
}
