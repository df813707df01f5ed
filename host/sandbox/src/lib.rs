//! Runs children as WebAssembly components, and keeps them within their limits.

mod child;
mod clock;
mod crash;
mod engine;
mod input;
mod limits;
mod load;
mod log;
mod outcome;
mod store;

pub use child::WasmChild;
pub use engine::Sandbox;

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
