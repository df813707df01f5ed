//! Runs children as WebAssembly components, and keeps them within their limits.

mod child;
mod clock;
mod crash;
mod engine;
mod files;
mod http;
mod input;
mod limits;
mod load;
mod log;
mod outcome;
mod pool;
mod precompiled;
mod reach;
mod rehearsal;
pub mod replay;
mod store;
mod tape;

pub use child::{Performed, Role, Stage, StartError, WasmChild};
pub use engine::Sandbox;
pub use http::{Exchange, Trouble};
pub use load::{Compiled, Import, Wasm};
pub use precompiled::precompile;
pub use rehearsal::Rehearsal;
pub use tape::Tape;

mod bindings {
    wasmtime::component::bindgen!({
        path: "../../wit",
        world: "child",
        exports: { default: async },
        additional_derives: [PartialEq],
    });

    pub use exports::weir::child::child_transformation as contract;
    pub use weir::child::records;
}
