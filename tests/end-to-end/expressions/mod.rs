//! Steps without a child, `where` and `select`, and `weir test` on a whole step.

mod cases;
mod postgres;
mod steps;

use weir_tests::Project;

use crate::project;

const DEAD: &str = "[dead_letter]\ntype = 'file'\npath = 'dead'";

/// A step without a child, from the file `in` to standard output. `downstream` adds keys to that
/// sink, and then sections.
fn step(format: &str, downstream: &str, input: &str) -> Project {
    let source = format!("[source]\ntype = 'file'\npath = 'in'\nformat = '{format}'");
    project(&format!(
        "{source}\n[[downstream]]\ntype = 'file'\npath = '-'\n{downstream}"
    ))
    .with("in", input)
}
