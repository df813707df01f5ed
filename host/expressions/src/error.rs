//! A mistake in an expression.

use std::ops::Range;

use weir_manifest::{Key, Problem};

pub(crate) type Result<T> = std::result::Result<T, Mistake>;

/// It never quotes a literal, which may hold a secret from a variable.
#[derive(Debug)]
pub(crate) struct Mistake {
    message: String,
    fix: String,
    /// Bytes of the expression's text. Empty for all of it.
    span: Range<usize>,
}

impl Mistake {
    pub fn new(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            fix: fix.into(),
            span: 0..0,
        }
    }

    /// Sets the place, unless a more exact one is known.
    pub fn at(mut self, span: &Range<usize>) -> Self {
        if self.span.is_empty() {
            self.span = span.clone();
        }
        self
    }

    pub fn into_problem(self, key: &Key) -> Problem {
        match self.span.is_empty() {
            true => key.problem(self.message),
            false => key.problem_in(self.span, self.message),
        }
        .fix(self.fix)
    }
}

impl From<Problem> for Mistake {
    fn from(problem: Problem) -> Self {
        Self::new(problem.message, problem.fix.unwrap_or_default())
    }
}
