//! What an operator or a function is given, and the loops that most of them share.

use arrow_array::{ArrowPrimitiveType, cast::AsArray};
use arrow_buffer::NullBuffer;
use weir_core::{
    RowFailure,
    records::{Column, ColumnBuilder, Value},
};

use crate::{
    error::Result,
    evaluate::fold,
    tree::{Expr, Node},
    types::Type,
};

/// Computes a value for each row of a call. That of a row that fails does not matter.
pub(crate) type Kernel = Box<dyn Fn(&mut Call<'_>) -> Column + Send + Sync>;

/// The error completes a sentence that starts with the function's name, and quotes no value.
pub(crate) type RowResult<T = ()> = std::result::Result<T, &'static str>;

pub(crate) const OUT_OF_RANGE: &str = "gives a value that is out of range";
pub(crate) const TOO_LONG: &str = "gives a value of more than 16 times the size of its record";

pub(crate) struct Call<'a> {
    pub rows: usize,
    pub operands: &'a [Operand],
    pub failures: Vec<RowFailure>,
    /// Microseconds since 1970.
    pub now: i64,
    /// Whether a row may have a value of so many bytes.
    pub fits: &'a dyn Fn(usize, usize) -> bool,
}

#[derive(Clone)]
pub(crate) struct Operand {
    pub column: Column,
    /// The column has one row, which stands for all.
    pub is_constant: bool,
}

impl Operand {
    #[inline(always)]
    pub fn value(&self, row: usize) -> Value<'_> {
        self.column.value(if self.is_constant { 0 } else { row })
    }

    fn nulls(&self, rows: usize) -> Option<NullBuffer> {
        match (self.is_constant, self.column.array().nulls()) {
            (true, Some(nulls)) => nulls.is_null(0).then(|| NullBuffer::new_null(rows)),
            (_, nulls) => nulls.cloned(),
        }
    }
}

impl Call<'_> {
    pub fn fail(&mut self, row: usize, name: &str, cause: &str) {
        (self.failures).push(RowFailure::new(row, format!("`{name}` {cause}")));
    }

    /// The rows in which an operand is null.
    pub fn nulls(&self) -> Option<NullBuffer> {
        let each = self.operands.iter().map(|it| it.nulls(self.rows));
        each.fold(None, |a, b| NullBuffer::union(a.as_ref(), b.as_ref()))
    }
}

/// Reads two operands of a fixed width, without regard to nulls.
#[inline(always)]
pub(crate) fn pairs<T: ArrowPrimitiveType>(
    operands: &[Operand],
) -> impl Fn(usize) -> (T::Native, T::Native) {
    let [(a, step_a), (b, step_b)] = [&operands[0], &operands[1]].map(|it| {
        let values: &[T::Native] = it.column.array().as_primitive::<T>().values();
        (values, usize::from(!it.is_constant))
    });
    move |row| (a[row * step_a], b[row * step_b])
}

/// The arguments of one row. Each accessor is for an argument that is known to have that type.
pub(crate) struct Row<'a> {
    pub values: &'a [Value<'a>],
    index: usize,
    fits: &'a dyn Fn(usize, usize) -> bool,
}

impl Row<'_> {
    #[inline]
    pub fn text(&self, at: usize) -> &str {
        match self.values.get(at) {
            Some(Value::String(text) | Value::Decimal(text) | Value::Json(text)) => text,
            _ => "",
        }
    }

    /// Zero for an optional argument that is left out.
    #[inline]
    pub fn integer(&self, at: usize) -> i64 {
        match self.values.get(at) {
            Some(Value::Integer(value) | Value::Timestamp(value)) => *value,
            _ => 0,
        }
    }

    #[inline]
    pub fn number(&self, at: usize) -> f64 {
        match self.values.get(at) {
            Some(Value::Number(value)) => *value,
            _ => 0.0,
        }
    }

    /// For a function whose result can be far larger than an argument, to ask before it makes that.
    pub fn reserve(&self, bytes: usize) -> RowResult {
        (self.fits)(self.index, bytes).then_some(()).ok_or(TOO_LONG)
    }
}

/// A call of `kernel`, or its result if all operands are constants.
pub(crate) fn call(
    name: &str,
    kind: Type,
    operands: Vec<Expr>,
    kernel: impl Fn(&mut Call<'_>) -> Column + Send + Sync + 'static,
) -> Result<Expr> {
    let is_constant = operands.iter().all(|it| it.constant().is_some());
    let call = Expr::new(name, kind, Node::Call(Box::new(kernel), operands));
    if is_constant { fold(call) } else { Ok(call) }
}

/// A function that gives null if an argument is null. For any other row, `compute` appends one
/// value or fails.
pub(crate) fn by_row(
    name: &str,
    kind: Type,
    operands: Vec<Expr>,
    compute: impl Fn(&Row<'_>, &mut ColumnBuilder) -> RowResult + Send + Sync + 'static,
) -> Result<Expr> {
    by_row_with_nulls(name, kind, operands, move |row, out| {
        if row.values.iter().any(|it| matches!(it, Value::Null)) {
            out.push(Value::Null);
            return Ok(());
        }
        compute(row, out)
    })
}

pub(crate) fn by_row_with_nulls(
    name: &str,
    kind: Type,
    operands: Vec<Expr>,
    compute: impl Fn(&Row<'_>, &mut ColumnBuilder) -> RowResult + Send + Sync + 'static,
) -> Result<Expr> {
    let own_name = name.to_owned();
    call(name, kind, operands, move |call| {
        let (operands, fits) = (call.operands, call.fits);
        let mut out = ColumnBuilder::new(kind.storage(), call.rows);
        let mut values = vec![Value::Null; operands.len()];
        for index in 0..call.rows {
            (values.iter_mut().zip(operands)).for_each(|(it, from)| *it = from.value(index));
            let values = &values;
            if let Err(cause) = compute(
                &Row {
                    values,
                    index,
                    fits,
                },
                &mut out,
            ) {
                out.push(Value::Null);
                call.fail(index, &own_name, cause);
            }
        }
        out.finish()
    })
}

/// Appends `value`, as the last step of a function that [`by_row`] runs.
#[inline(always)]
pub(crate) fn give(out: &mut ColumnBuilder, value: Value<'_>) -> RowResult {
    out.push(value);
    Ok(())
}
