//! A child's source project: creating it, finding it and building it.

mod build;
mod embedded;
mod language;
mod names;
mod package;
mod passthrough;
mod scaffold;

pub use language::Language;
pub use package::Package;
pub use scaffold::{Template, scaffold};
