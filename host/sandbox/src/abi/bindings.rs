//! The Rust types that Wasmtime generates from `wit/child.wit` and `wit/keyed/keyed.wit`.

// One world with both exports, so that they share the types of `records`. A component needs only one.
wasmtime::component::bindgen!({
    path: ["../../wit", "../../wit/keyed"],
    inline: "
        package weir:host;

        world any-child {
            export weir:child/child-transformation@1.0.0;
            export weir:keyed/keyed-transformation@1.0.0;
        }
    ",
    exports: { default: async },
    additional_derives: [PartialEq],
});

pub use exports::weir::{
    child::child_transformation as contract, keyed::keyed_transformation as keyed,
};
pub use weir::child::records;
