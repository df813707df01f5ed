//! Applies the `where` and `select` of a `[[downstream]]` to the records on their way to it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use weir_core::{
    Emitted, RowFailure,
    records::{Column, Records},
};
use weir_expressions::Projection;

pub(crate) struct EdgeProjection {
    pub projection: Projection,
    /// How many of the columns are the output's own. `select` replaces those.
    pub own: usize,
    /// How many are those or in `keep`. A sink's native columns follow, and no expression sees them.
    pub named: usize,
    /// The members of the body that expressions read, each with its decoded column.
    pub members: Vec<(String, usize)>,
    /// What `now()` gives, in place of the clock.
    pub fixed_time: Option<i64>,
    pub has_run: AtomicBool,
}

impl EdgeProjection {
    /// `members` has the columns of [`Self::members`], with a row for each record. Also returns the
    /// records that failed. An error fails the step.
    pub(super) fn apply(
        &self,
        input: &Emitted,
        members: Vec<Column>,
    ) -> Result<(Emitted, Vec<RowFailure>), String> {
        if !self.has_run.swap(true, Relaxed) {
            self.warn_of_missing(&members);
        }
        let now = (self.fixed_time).unwrap_or_else(|| jiff::Timestamp::now().as_microsecond());
        let named = input.records.columns()[..self.named].to_vec();
        let named = Records::new(input.records.rows(), named).with_columns(members);
        let projected = self.projection.apply(&named, now)?;
        let (rows, selected) = (projected.rows, projected.records);
        let replaced = if selected.columns().is_empty() {
            0
        } else {
            self.own
        };
        let mut others = Records::new(
            input.records.rows(),
            input.records.columns()[replaced..].to_vec(),
        );
        let mut origins = input.origins.clone();
        if rows.len() < others.rows() {
            others = others.take(&rows);
            origins = origins.map(|all| rows.iter().map(|&row| all[row as usize]).collect());
        }
        let records = selected.with_columns(others.columns().iter().cloned());
        Ok((Emitted { records, origins }, projected.failures))
    }

    /// A misspelt member is null in every message, and no check can tell before the first batch.
    fn warn_of_missing(&self, members: &[Column]) {
        for ((name, _), column) in self.members.iter().zip(members) {
            if column.array().null_count() == column.rows() {
                tracing::warn!(
                    "an expression reads `{name}`, which is missing or null in the whole first batch; check \
                     its spelling"
                );
            }
        }
    }
}
