//! What is wrong with a manifest, where, and how to fix it.

use std::{
    fmt,
    ops::{Range, RangeInclusive},
};

/// The path to a value in a manifest, such as `downstream.0.routing_key`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Key(pub(crate) Vec<String>);

impl Key {
    pub fn new(name: &str) -> Self {
        Self::default().join(name)
    }

    pub fn join(&self, part: impl ToString) -> Self {
        let mut parts = self.0.clone();
        parts.push(part.to_string());
        Self(parts)
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem {
            place: Place::Key(self.clone()),
            message: message.into(),
            fix: None,
            is_refused_login: false,
        }
    }

    /// A problem with these bytes of the key's text.
    pub fn problem_in(&self, part: Range<usize>, message: impl Into<String>) -> Problem {
        Problem {
            place: Place::Part(self.clone(), part),
            ..self.problem(message)
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("."))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Key(Key),
    Part(Key, Range<usize>),
    Span(Range<usize>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub(crate) place: Place,
    pub message: String,
    pub fix: Option<String>,
    /// A server refused the login, so trying again soon may lock the account.
    pub is_refused_login: bool,
}

impl Problem {
    pub(crate) fn at(span: Range<usize>, message: impl Into<String>) -> Self {
        Self {
            place: Place::Span(span),
            message: message.into(),
            fix: None,
            is_refused_login: false,
        }
    }

    /// Moves a problem whose key is relative to `section` into that section.
    pub fn under(mut self, section: &Key) -> Self {
        if let Place::Key(key) | Place::Part(key, _) = &mut self.place {
            key.0.splice(..0, section.0.iter().cloned());
        }
        self
    }

    pub fn fix(mut self, fix: impl Into<String>) -> Self {
        self.fix = Some(fix.into());
        self
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.fix {
            Some(fix) => write!(f, "{}; {fix}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for Problem {}

/// Names the candidate that `name` most likely misspells, or else lists them all.
pub fn suggest<S: AsRef<str>>(name: &str, candidates: impl IntoIterator<Item = S>) -> String {
    const CLOSE_ENOUGH: f64 = 0.6;

    let candidates: Vec<S> = candidates.into_iter().collect();
    let name = name.to_lowercase();
    let closest = candidates
        .iter()
        .map(AsRef::as_ref)
        .map(|candidate| {
            let score = strsim::normalized_damerau_levenshtein(&name, &candidate.to_lowercase());
            (score, candidate)
        })
        .max_by(|a, b| a.0.total_cmp(&b.0));
    match closest {
        None => "there are none to choose from".to_owned(),
        Some((score, candidate)) if score >= CLOSE_ENOUGH => format!("did you mean `{candidate}`?"),
        Some(_) => {
            let quoted: Vec<String> = candidates
                .iter()
                .map(|candidate| format!("`{}`", candidate.as_ref()))
                .collect();
            format!("choose from {}", quoted.join(", "))
        }
    }
}

/// Refuses a value of the key `name` that is outside `range`.
pub fn within<T: PartialOrd + fmt::Display>(
    section: &Key,
    name: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<(), Problem> {
    if range.contains(&value) {
        return Ok(());
    }
    Err(section
        .join(name)
        .problem(format!("`{name}` is out of range"))
        .fix(format!("use {} to {}", range.start(), range.end())))
}
