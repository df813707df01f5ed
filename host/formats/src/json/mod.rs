//! JSON, which is also what every other format is decoded to.
//!
//! It stays text throughout: `scan` and `pointer` read it with `serde_json` without building a
//! tree, and `build` concatenates it. `finder` does the work of `pointer` several times faster for
//! ordinary documents, with `syntax` and `special`.

mod build;
mod bytes;
mod decoder;
mod finder;
mod pointer;
mod scan;
mod special;
mod syntax;

pub(crate) use build::{list, object, quote};
pub(crate) use bytes::{BYTES_PREFIX, unwrap_bytes};
pub(crate) use decoder::JsonDecoder;
pub(crate) use finder::Finder;
pub(crate) use pointer::{PointerTree, parse_pointer, pointer_to};
pub use scan::each_member;
pub(crate) use scan::{JsonString, not_json, trim, validate};
