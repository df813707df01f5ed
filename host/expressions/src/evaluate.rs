//! Runs an expression on a batch, a column at a time.

use std::collections::BTreeMap;

use arrow_array::{BooleanArray, UInt32Array};
use weir_core::{
    RowFailure,
    records::{Column, ColumnBuilder, Value},
};

use crate::{
    error::Result,
    kernel::{Call, Operand, TOO_LONG},
    tree::{Expr, LITERAL, Node},
    types::Type,
};

/// A computed value may have this many bytes, and [`MAX_GROWTH`] more for each byte of its record.
pub(crate) const BASE_VALUE_BYTES: usize = 4096;
pub(crate) const MAX_GROWTH: usize = 16;

pub(crate) struct Evaluator<'a> {
    pub inputs: &'a [Column],
    pub now: i64,
    /// What a computed value may have beside its share for the record's size.
    pub base_bytes: usize,
    /// The first failure of each row of the inputs.
    pub failures: BTreeMap<u32, String>,
}

/// Some rows of the inputs, in order.
#[derive(Clone)]
pub(crate) struct Selection {
    pub count: usize,
    /// `None` for all rows.
    pub indices: Option<UInt32Array>,
}

impl Selection {
    pub fn all(count: usize) -> Self {
        let indices = None;
        Self { count, indices }
    }

    pub fn positions(&self) -> Vec<u32> {
        (0..self.count as u32).collect()
    }

    /// The rows at these ascending `positions` of this selection.
    pub fn subset(&self, positions: &[u32]) -> Self {
        if positions.len() == self.count {
            return self.clone();
        }
        let rows = positions.iter().map(|&it| self.row(it as usize));
        Self {
            count: positions.len(),
            indices: Some(UInt32Array::from_iter_values(rows)),
        }
    }

    #[inline]
    pub fn row(&self, position: usize) -> u32 {
        (self.indices.as_ref()).map_or(position as u32, |it| it.value(position))
    }

    pub fn of(&self, column: &Column) -> Column {
        (self.indices.as_ref()).map_or_else(|| column.clone(), |it| column.take(it))
    }
}

/// Replaces a call on constants with its result.
pub(crate) fn fold(mut call: Expr) -> Result<Expr> {
    let mut evaluator = Evaluator {
        inputs: &[],
        now: 0,
        base_bytes: BASE_VALUE_BYTES + call.span.len(),
        failures: BTreeMap::new(),
    };
    let result = evaluator.evaluate(&call, &Selection::all(1));
    if let Some((_, cause)) = evaluator.failures.pop_first() {
        let cause = cause.replace(&format!("field `{LITERAL}`"), "it");
        return Err(call.mistake("this would fail on every record", cause));
    }
    call.node = Node::Constant(result.column);
    Ok(call)
}

impl Evaluator<'_> {
    pub fn evaluate(&mut self, expr: &Expr, rows: &Selection) -> Operand {
        let column = match &expr.node {
            Node::Constant(column) => column.clone(),
            Node::Input(index) => rows.of(&self.inputs[*index]),
            Node::Call(kernel, operands) => self.call(expr, kernel, operands, rows),
            Node::Logic(decisive, terms) => self.logic(*decisive, terms, rows),
            Node::Coalesce(candidates) => self.coalesce(expr.kind, candidates, rows),
            Node::Case(conditions, results) => {
                let positions = self.first_true(conditions, rows);
                self.branches(expr.kind, &positions, results, rows)
            }
            Node::Switch(index, results) => {
                let positions = self.by_index(index, results.len(), rows);
                self.branches(expr.kind, &positions, results, rows)
            }
        };
        let is_constant = expr.constant().is_some();
        Operand {
            column,
            is_constant,
        }
    }

    fn call(
        &mut self,
        expr: &Expr,
        kernel: &dyn Fn(&mut Call<'_>) -> Column,
        operands: &[Expr],
        rows: &Selection,
    ) -> Column {
        let operands = Vec::from_iter(operands.iter().map(|it| self.evaluate(it, rows)));
        let (inputs, base_bytes) = (self.inputs, self.base_bytes);
        let fits = |position: usize, bytes: usize| {
            let row = rows.row(position) as usize;
            let of_record = || {
                inputs
                    .iter()
                    .map(|it| it.bytes(row..row + 1))
                    .sum::<usize>()
            };
            bytes <= base_bytes || bytes <= base_bytes + MAX_GROWTH * of_record()
        };
        let mut call = Call {
            rows: rows.count,
            operands: &operands,
            failures: Vec::new(),
            now: self.now,
            fits: &fits,
        };
        let column = kernel(&mut call);
        // Nested calls that each double a value would otherwise have no bound.
        if expr.kind.is_text() {
            for row in (0..rows.count).filter(|&it| !fits(it, column.bytes(it..it + 1))) {
                call.fail(row, &expr.label, TOO_LONG);
            }
        }
        if call.failures.is_empty() {
            return column;
        }
        let mut kept = Vec::from_iter((0..rows.count as u32).map(Some));
        for RowFailure { row, reason } in call.failures {
            kept[row] = None;
            self.failures.entry(rows.row(row)).or_insert(reason);
        }
        column.take(&kept.into())
    }

    /// Runs `expr` on the `open` positions of `rows`, and keeps those for which `stays_open`.
    fn narrow(
        &mut self,
        expr: &Expr,
        rows: &Selection,
        open: &mut Vec<u32>,
        mut stays_open: impl FnMut(u32, Value<'_>) -> bool,
    ) -> Option<Operand> {
        if open.is_empty() {
            return None;
        }
        let (values, mut next) = (self.evaluate(expr, &rows.subset(open)), 0);
        open.retain(|&position| {
            next += 1;
            stays_open(position, values.value(next - 1))
        });
        Some(values)
    }

    fn logic(&mut self, decisive: bool, terms: &[Expr], rows: &Selection) -> Column {
        let (mut results, mut open) = (vec![Some(!decisive); rows.count], rows.positions());
        for term in terms {
            self.narrow(term, rows, &mut open, |position, value| {
                let result = &mut results[position as usize];
                match value {
                    Value::Boolean(flag) if flag == decisive => *result = Some(decisive),
                    Value::Null => *result = None,
                    _ => {}
                }
                *result != Some(decisive)
            });
        }
        Column::booleans(BooleanArray::from(results))
    }

    fn coalesce(&mut self, kind: Type, candidates: &[Expr], rows: &Selection) -> Column {
        let (mut picks, mut open) = (vec![(0, 0); rows.count], rows.positions());
        let mut parts = Vec::new();
        for (part, candidate) in candidates.iter().enumerate() {
            let mut index = 0;
            parts.extend(self.narrow(candidate, rows, &mut open, |position, value| {
                picks[position as usize] = (part, index);
                index += 1;
                value == Value::Null
            }));
        }
        interleave(kind, &parts, &picks)
    }

    /// For each condition, the positions at which it is the first to hold. Then all the others.
    fn first_true(&mut self, conditions: &[Expr], rows: &Selection) -> Vec<Vec<u32>> {
        let (mut positions, mut open) = (vec![Vec::new(); conditions.len()], rows.positions());
        for (condition, taken) in conditions.iter().zip(&mut positions) {
            self.narrow(condition, rows, &mut open, |position, value| {
                let holds = value == Value::Boolean(true);
                taken.extend(holds.then_some(position));
                !holds
            });
        }
        positions.push(open);
        positions
    }

    fn by_index(&mut self, index: &Expr, count: usize, rows: &Selection) -> Vec<Vec<u32>> {
        let (indices, mut positions) = (self.evaluate(index, rows), vec![Vec::new(); count]);
        for position in 0..rows.count {
            let branch = match indices.value(position) {
                Value::Integer(index @ 0..) => index as usize,
                _ => count - 1,
            };
            positions[branch].push(position as u32);
        }
        positions
    }

    fn branches(
        &mut self,
        kind: Type,
        positions: &[Vec<u32>],
        results: &[Expr],
        rows: &Selection,
    ) -> Column {
        let (mut picks, mut parts) = (vec![(0, 0); rows.count], Vec::new());
        for (positions, result) in positions.iter().zip(results).filter(|it| !it.0.is_empty()) {
            for (index, &position) in positions.iter().enumerate() {
                picks[position as usize] = (parts.len(), index);
            }
            parts.push(self.evaluate(result, &rows.subset(positions)));
        }
        interleave(kind, &parts, &picks)
    }
}

/// Each pick is one of `parts`, and a row of it.
fn interleave(kind: Type, parts: &[Operand], picks: &[(usize, usize)]) -> Column {
    let values = picks.iter().map(|&(part, row)| parts[part].value(row));
    ColumnBuilder::collect(kind.storage(), values)
}
