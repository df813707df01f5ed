//! How a child fails a row, a batch or its step.

use std::{any::Any, fmt};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// `?` makes any other error a refusal. The reason is logged, so keep payloads out of it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The row is bad. From a whole-batch child: something in the batch is.
    Refuse(String),
    /// Try the row, or the batch, again later.
    Retry(String),
    /// End the step with an error, and leave the batch in the source.
    Abort(String),
}

impl Error {
    pub fn refuse(reason: impl fmt::Display) -> Self {
        Self::Refuse(reason.to_string())
    }

    pub fn retry(reason: impl fmt::Display) -> Self {
        Self::Retry(reason.to_string())
    }

    pub fn abort(reason: impl fmt::Display) -> Self {
        Self::Abort(reason.to_string())
    }

    pub(crate) fn in_field(self, name: &str) -> Self {
        Self::Refuse(format!("field `{name}`: {self}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Refuse(reason) | Self::Retry(reason) | Self::Abort(reason)) = self;
        f.write_str(reason)
    }
}

impl<E: std::error::Error + 'static> From<E> for Error {
    fn from(error: E) -> Self {
        match (&error as &dyn Any).downcast_ref() {
            Some(json) => Self::Refuse(without_values(json)),
            None => Self::refuse(error),
        }
    }
}

/// Serde quotes the value that it could not use.
pub(crate) fn without_values(error: &serde_json::Error) -> String {
    let text = error.to_string();
    if !error.is_data() {
        format!("not valid JSON ({text})")
    } else if text.starts_with("missing field") || text.starts_with("duplicate field") {
        text
    } else if let Some((_, expected)) = text.rsplit_once(", expected ") {
        format!("expected {expected}")
    } else {
        let (line, column) = (error.line(), error.column());
        format!("an unusable value at line {line} column {column}")
    }
}
