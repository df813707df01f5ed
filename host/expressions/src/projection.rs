//! The `where` and `select` of one `[[downstream]]`.

use std::collections::BTreeMap;

use arrow_array::UInt32Array;
use weir_core::{
    RowFailure,
    records::{Column, Field, Records, Value},
};
use weir_manifest::{Key, Problem};

use crate::{
    cast::coerce,
    compile::{Scope, compile},
    error::Result as Compiled,
    evaluate::{BASE_VALUE_BYTES, Evaluator, MAX_GROWTH, Selection},
    functions::Patterns,
    kernel::Operand,
    tree::Expr,
    types::Type,
};

/// A batch's selected columns may have this many bytes, beside their share for the batch's size.
const BASE_RESULT_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct Projection {
    filter: Option<Expression>,
    selected: Vec<Expression>,
    patterns: Patterns,
}

struct Expression {
    expr: Expr,
    key: Key,
    /// Of its text, which literals may copy into a value.
    length: usize,
}

pub struct Projected {
    /// The rows of the input that passed, in order.
    pub rows: Vec<u32>,
    /// A row for each of those, and a column for each field of `select`.
    pub records: Records,
    pub failures: Vec<RowFailure>,
}

impl Projection {
    /// Sets the condition that a row must meet. `key` is its place in the manifest.
    pub fn filter(&mut self, text: &str, key: Key, scope: &mut dyn Scope) -> Result<(), Problem> {
        let is_condition = |expr| coerce(expr, Type::Boolean);
        self.filter = Some(self.compile(text, key, scope, is_condition)?);
        Ok(())
    }

    /// Adds a column, and returns its field.
    pub fn select(
        &mut self,
        name: &str,
        text: &str,
        key: Key,
        scope: &mut dyn Scope,
    ) -> Result<Field, Problem> {
        let expression = self.compile(text, key, scope, |expr| match expr.kind {
            Type::Interval => Err(expr.mistake(
                "a field cannot hold an interval",
                "take its seconds with `extract(epoch FROM ...)`",
            )),
            _ => Ok(expr),
        })?;
        let field = Field::new(name, expression.expr.kind.storage());
        self.selected.push(expression);
        Ok(field)
    }

    /// The selected columns that hold JSON of no declared type, such as a member of the body.
    pub fn untyped_json(&self) -> Vec<usize> {
        let selected = self.selected.iter().enumerate();
        let untyped = selected.filter(|(_, it)| it.expr.is_raw && it.expr.kind == Type::Json);
        untyped.map(|it| it.0).collect()
    }

    fn compile(
        &mut self,
        text: &str,
        key: Key,
        scope: &mut dyn Scope,
        finish: fn(Expr) -> Compiled<Expr>,
    ) -> Result<Expression, Problem> {
        let expr = compile(text, scope, &mut self.patterns).and_then(finish);
        Ok(Expression {
            expr: expr.map_err(|it| it.into_problem(&key))?,
            key,
            length: text.len(),
        })
    }

    /// `now` is in microseconds since 1970. The error, of a result that is too large, is no row's.
    pub fn apply(&self, input: &Records, now: i64) -> Result<Projected, String> {
        let mut failures = BTreeMap::new();
        let mut rows = Selection::all(input.rows());
        if let Some(filter) = &self.filter {
            let flags = filter.evaluate(input, &rows, now, &mut failures);
            let mut passing = rows.positions();
            passing.retain(|row| {
                matches!(flags.value(*row as usize), Value::Boolean(true))
                    && !failures.contains_key(row)
            });
            rows = rows.subset(&passing);
        }
        let (mut columns, failed_before) = (Vec::new(), failures.len());
        let mut room = BASE_RESULT_BYTES + MAX_GROWTH * input.bytes();
        for selected in &self.selected {
            let values = selected.evaluate(input, &rows, now, &mut failures);
            let copies = if values.is_constant { rows.count } else { 1 };
            let bytes = copies * values.column.bytes(0..values.column.rows());
            room = room.checked_sub(bytes).ok_or_else(|| {
                format!(
                    "with `{}`, the result is 64 MiB more than {MAX_GROWTH} times the batch; select \
                     less, or make batches smaller",
                    selected.key
                )
            })?;
            let column = spread(values, rows.count);
            columns.push(if selected.expr.is_raw {
                column.with_plain_strings()
            } else {
                column
            });
        }
        let mut records = Records::new(rows.count, columns);
        if failures.len() > failed_before {
            let mut passing = rows.positions();
            passing.retain(|&it| !failures.contains_key(&rows.row(it as usize)));
            (records, rows) = (records.take(&passing), rows.subset(&passing));
        }
        let failure = |(row, reason)| RowFailure::new(row as usize, reason);
        Ok(Projected {
            rows: (0..rows.count).map(|it| rows.row(it)).collect(),
            records,
            failures: failures.into_iter().map(failure).collect(),
        })
    }
}

impl Expression {
    fn evaluate(
        &self,
        input: &Records,
        rows: &Selection,
        now: i64,
        failures: &mut BTreeMap<u32, String>,
    ) -> Operand {
        let mut evaluator = Evaluator {
            inputs: input.columns(),
            now,
            base_bytes: BASE_VALUE_BYTES + self.length,
            failures: BTreeMap::new(),
        };
        let values = evaluator.evaluate(&self.expr, rows);
        for (row, cause) in evaluator.failures {
            (failures.entry(row)).or_insert_with(|| format!("in `{}`, {cause}", self.key));
        }
        values
    }
}

fn spread(values: Operand, rows: usize) -> Column {
    match values.is_constant {
        true => values.column.take(&UInt32Array::from(vec![0; rows])),
        false => values.column,
    }
}
