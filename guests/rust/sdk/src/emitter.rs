//! Where a whole-batch child puts its results.

use std::{fmt::Display, marker::PhantomData};

use serde_json::{Value, json};

use crate::{
    Emit, Error,
    bindings::records::FieldType,
    column::{Cell, Reader, entries},
    digits,
    results::Results,
};

/// Takes the records of a `#[weir::child(batch)]`. Each is written at once, so it may borrow from
/// a buffer that is used again for the next. A `row` is an index into the child's `Vec` of rows.
///
/// ```
/// #[derive(weir::Record)]
/// struct Count { messages: usize }
///
/// #[weir::child(batch)]
/// fn counts(messages: Vec<&str>, out: &mut weir::Emitter<Count>) -> weir::Result<()> {
///     out.aggregate(Count { messages: messages.len() });
///     Ok(())
/// }
///
/// # fn main() {
/// let mut out = weir::Emitter::new();
/// counts(vec!["a", "b"], &mut out).unwrap();
/// assert_eq!(out.records(), [serde_json::json!({ "messages": 2 })]);
/// # }
/// ```
pub struct Emitter<E> {
    pub(crate) results: Results,
    /// Each row's index in the batch. The two differ after an unreadable row.
    pub(crate) batch_rows: Option<Vec<u32>>,
    shape: PhantomData<E>,
}

impl<E: Emit> Default for Emitter<E> {
    fn default() -> Self {
        Self::new()
    }
}

impl<E: Emit> Emitter<E> {
    /// For tests.
    pub fn new() -> Self {
        Self {
            results: Results::new(E::outputs("")),
            batch_rows: None,
            shape: PhantomData,
        }
    }

    /// Emits the output records of one row.
    #[inline]
    pub fn emit(&mut self, row: usize, records: impl Emit<Shape = E::Shape>) {
        self.put(Some(self.batch_row(row)), records);
    }

    /// Emits records derived from the whole batch. Their output has no `keep` fields in this batch.
    pub fn aggregate(&mut self, records: impl Emit<Shape = E::Shape>) {
        self.put(None, records);
    }

    /// Fails one row, and discards its records.
    #[track_caller]
    pub fn refuse(&mut self, row: usize, error: impl Into<Error>) {
        self.results.fail(Some(self.batch_row(row)), error.into());
    }

    /// Retries one row later, and discards its records.
    ///
    /// ```
    /// let mut out = weir::Emitter::<String>::new();
    /// out.retry(0, "not yet");
    /// assert_eq!(out.refused(), [(0, weir::Error::retry("not yet"))]);
    /// ```
    pub fn retry(&mut self, row: usize, reason: impl Display) {
        self.refuse(row, Error::retry(reason));
    }

    /// Ends the step cleanly, once this batch is delivered and acknowledged.
    pub fn stop(&mut self, reason: impl Into<String>) {
        self.results.stop.get_or_insert(reason.into());
    }

    /// For tests: the records of the first or only output, as JSON objects.
    pub fn records(&self) -> Vec<Value> {
        self.records_of(&self.results.outputs[0].declared.name)
    }

    /// For tests: the records of a named output, as JSON objects.
    ///
    /// # Panics
    /// If there is no such output.
    pub fn records_of(&self, output: &str) -> Vec<Value> {
        let found = self
            .results
            .outputs
            .iter()
            .find(|it| it.declared.name == output);
        let found = found.unwrap_or_else(|| panic!("there is no output `{output}`"));
        let columns = found.declared.fields.iter().zip(&found.columns);
        let columns = columns.map(|(field, it)| (field, Reader::new(&it.column, field.type_)));
        let columns: Vec<_> = columns.collect();
        let record = |at: usize| {
            let members = columns.iter();
            (members.map(|(field, it)| (&field.name, to_json(it.get(at), field.type_)))).collect()
        };
        let standing = found.standing(&self.results.refused);
        standing.into_iter().map(record).collect()
    }

    /// For tests: the rows that were refused, and why.
    pub fn refused(&self) -> Vec<(usize, Error)> {
        let refused = self.results.refused.iter();
        refused
            .map(|(&row, why)| (row as usize, why.clone()))
            .collect()
    }

    /// For tests: what will fail the whole batch, such as an abort given to [`Self::refuse`].
    pub fn failure(&self) -> Option<&Error> {
        self.results.failure.as_ref()
    }

    /// For tests: the reason given to [`Self::stop`].
    pub fn stopped(&self) -> Option<&str> {
        self.results.stop.as_deref()
    }

    #[inline]
    fn put(&mut self, origin: Option<u32>, records: impl Emit) {
        let outer = digits::enter(origin);
        if let Err(error) = records.emit(origin, &mut self.results) {
            self.results.fail(origin, error);
        }
        digits::enter(outer);
    }

    #[inline]
    fn batch_row(&self, row: usize) -> u32 {
        self.batch_rows.as_ref().map_or(row as u32, |all| all[row])
    }
}

pub(crate) fn to_json(cell: Cell<'_>, kind: FieldType) -> Value {
    match cell {
        Cell::Null => Value::Null,
        Cell::Bit(flag) => json!(flag),
        Cell::Integer(number) => json!(number),
        Cell::Number(number) => json!(number),
        Cell::Text(text) if kind == FieldType::Json => text.parse().unwrap_or_default(),
        Cell::Text(text) => json!(text),
        Cell::Bytes(bytes) => json!(bytes),
        Cell::Pairs(all, row) => {
            let text = String::from_utf8_lossy;
            let pairs = entries(all, row);
            (pairs.map(|(name, value)| json!([text(name), value.map(text)]))).collect()
        }
    }
}
