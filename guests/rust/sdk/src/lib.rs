//! Write a Weir child transformation as one plain function.
//!
//! ```
//! #[derive(weir::Record)]
//! struct Reading { sensor: String, celsius: f64 }
//!
//! #[derive(weir::Record)]
//! struct Alert { sensor: String, over: f64 }
//!
//! #[derive(serde::Deserialize)]
//! struct Limits { max_celsius: f64 }
//!
//! #[weir::child]
//! fn alerts(reading: Reading, limits: &Limits) -> Option<Alert> {
//!     let over = reading.celsius - limits.max_celsius;
//!     (over > 0.0).then(|| Alert { sensor: reading.sensor, over })
//! }
//! # fn main() {}
//! ```
//!
//! [`Emit`] lists what the function may return, [`FromValue`] and [`ToValue`] what a field may
//! be, and [`Emitter`] shows the form that gets a whole batch. [`env()`], [`http`] and
//! `std::fs` reach what the step grants. [`macro@keyed`] makes a child that has state.

mod column;
mod digits;
mod emit;
mod emitter;
mod environment;
mod error;
mod guest;
pub mod http;
mod input;
mod keyed;
mod mask;
mod results;
mod value;

pub use emit::{Emit, Flow};
pub use emitter::Emitter;
pub use environment::env;
pub use error::{Error, ErrorKind, Result};
pub use keyed::{Context, Key};
pub use value::{Decimal, FromValue, Json, Pairs, Timestamp, ToValue};
pub use weir_macros::{Outputs, Record, child, keyed};

/// The contract itself, for a child that works on the columns.
pub mod bindings {
    wit_bindgen::generate!({
        path: "../../../wit",
        world: "child",
        pub_export_macro: true,
    });

    pub use self::weir::child::records;
    pub use exports::weir::child::child_transformation as contract;

    /// The optional export that says which fields the child reads. It is generated apart, so that a
    /// child can leave it out.
    pub mod declaration {
        wit_bindgen::generate!({
            path: "../../../wit",
            inline: "
                package weir:sdk;
                world declaration {
                    export weir:child/input-declaration@1.0.0;
                }
            ",
            with: { "weir:child/records@1.0.0": crate::bindings::records },
            pub_export_macro: true,
        });

        pub use exports::weir::child::input_declaration::Guest;
    }

    /// The contract of a child with keyed state.
    pub mod keyed {
        wit_bindgen::generate!({
            path: ["../../../wit", "../../../wit/keyed"],
            world: "weir:keyed/keyed-child@1.0.0",
            with: { "weir:child/records@1.0.0": crate::bindings::records },
            pub_export_macro: true,
        });

        pub use exports::weir::keyed::keyed_transformation as contract;
    }
}

/// What the macros expand to. It may change with any version of the SDK.
#[doc(hidden)]
pub mod glue {
    pub use serde::de::IgnoredAny as NoParameters;

    pub use crate::{
        bindings::{
            contract::{Outcome, Output},
            records::Field,
        },
        emit::{ToRow, field, output},
        error::SourceLocation,
        guest::{Child, Signature, batch, rows},
        input::{FromRow, Input, Wanted},
        keyed::glue as keyed,
        results::{Results, RowWriter},
    };
}
