//! The variables that a step grants.

use crate::{Error, Result};

/// The value of a variable in `child.allow.env`, or natively one of the process.
///
/// With `?`, a missing one aborts the step, because no row is at fault.
pub fn env(name: &str) -> Result<String> {
    std::env::var(name).map_err(|_| {
        Error::abort(format_args!(
            "the variable `{name}` is not granted; add it to `child.allow.env`"
        ))
    })
}
