//! One change to a table, and the columns that the table had then.

use std::sync::Arc;

use weir_core::{ConnectorError, records::Value};

use super::{
    fields::TypedColumn,
    pgoutput::{Cell, LoggedColumn, Transaction, Tuple},
    position::Mark,
    shape::Shape,
    table::Table,
};
use crate::sql::postgres::connection::Connection;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Op {
    Read,
    Insert,
    Update,
    Delete,
    Truncate,
}

impl Op {
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Insert => "insert",
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Truncate => "truncate",
        }
    }
}

/// A table's columns at one place in the log.
pub(super) struct Relation {
    /// The table's index in the order of the snapshot.
    pub table: usize,
    pub name: String,
    pub columns: Vec<RelationColumn>,
    /// The indices of the key's columns.
    pub key: Vec<usize>,
    /// The index of each column that the step reads as a field. `None` if it is not there.
    pub typed: Vec<Option<usize>>,
    lacks_typed: bool,
}

pub(super) struct RelationColumn {
    pub name: String,
    /// Its name as JSON, and a colon.
    pub label: Vec<u8>,
    pub shape: Shape,
}

impl Relation {
    pub async fn new(
        catalog: &Connection,
        (index, table): (usize, &Table),
        logged: &[LoggedColumn],
        typed: &[TypedColumn],
    ) -> Result<Arc<Self>, ConnectorError> {
        let mut columns = Vec::new();
        for LoggedColumn { name, type_id, .. } in logged {
            let (mut label, shape) = (Vec::new(), Shape::of(catalog, *type_id).await?);
            Value::String(name).write_json(&mut label);
            label.push(b':');
            columns.push(RelationColumn {
                name: name.clone(),
                label,
                shape,
            });
        }
        let find = |name: &str| logged.iter().position(|it| it.name == name);
        let typed = Vec::from_iter(typed.iter().map(|it| find(&it.name)));
        Ok(Arc::new(Self {
            table: index,
            name: table.name.clone(),
            columns,
            key: (0..logged.len())
                .filter(|&at| logged[at].is_identity)
                .collect(),
            lacks_typed: typed.contains(&None),
            typed,
        }))
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|it| it.name == name)
    }
}

#[derive(Clone)]
pub(super) struct Change {
    pub op: Op,
    pub relation: Arc<Relation>,
    /// The insert that a changed key gives has this too, for its unchanged values.
    pub old: Option<Tuple>,
    /// Otherwise `old` has only the key.
    pub is_old_whole: bool,
    pub new: Option<Tuple>,
    /// The place just after it.
    pub mark: Mark,
    /// `None` in a snapshot.
    pub transaction: Option<Transaction>,
    /// The typed columns that the log lacks, as the table has them now. Each has its index among those.
    pub fetched: Vec<(usize, Option<String>)>,
}

impl Change {
    pub fn without_rows(op: Op, relation: Arc<Relation>, mark: Mark) -> Self {
        Self {
            op,
            relation,
            old: None,
            is_old_whole: false,
            new: None,
            mark,
            transaction: None,
            fetched: Vec::new(),
        }
    }

    /// Replaces `cells` with the new row, or else the old one. The old row has the values of unchanged
    /// columns that are in the replica identity.
    pub fn read_row<'a>(&'a self, cells: &mut Vec<Cell<'a>>) {
        cells.clear();
        if let Some(row) = self.new.as_ref().or(self.old.as_ref()) {
            cells.extend(row.cells());
        }
        if let (
            Some(Tuple {
                has_unchanged: true,
                ..
            }),
            Some(old),
        ) = (&self.new, &self.old)
        {
            for (cell, old) in cells.iter_mut().zip(old.cells()) {
                if *cell == Cell::Unchanged && old != Cell::Null {
                    *cell = old;
                }
            }
        }
    }

    pub fn row(&self) -> Vec<Cell<'_>> {
        let mut cells = Vec::new();
        self.read_row(&mut cells);
        cells
    }

    pub fn changes_key(&self) -> bool {
        let (Some(old), Some(new)) = (&self.old, &self.new) else {
            return false;
        };
        let differs = |&at: &usize| ![old.cell(at), Cell::Unchanged].contains(&new.cell(at));
        self.relation.key.iter().any(differs)
    }

    /// The indices of the typed columns whose new values the log lacks.
    pub fn missing(&self) -> Vec<usize> {
        if !(self.new.as_ref()).is_some_and(|it| it.has_unchanged || self.relation.lacks_typed) {
            return Vec::new();
        }
        let (row, typed) = (self.row(), &self.relation.typed);
        let is_missing = |&index: &usize| typed[index].is_none_or(|at| row[at] == Cell::Unchanged);
        (0..typed.len()).filter(is_missing).collect()
    }
}
