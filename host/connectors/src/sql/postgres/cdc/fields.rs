//! The source's fields.

use jiff::tz::TimeZone;
use weir_core::{
    ConnectorError, Identity, SourceDescriptor,
    records::{Field, FieldType},
};

use super::{shape::Shape, table::Table};
use crate::sql::postgres::connection::Connection;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Op,
    Table,
    Key,
    Before,
    After,
    Unchanged,
    Position,
    CommitTime,
    /// What is the same when the message is delivered again. A row that is read again has another
    /// `position`, so this is its content.
    Identity,
    /// For dead letters: the typed columns that `after` cannot give back.
    Values,
    /// It has an index into [`Schema::columns`].
    Column(usize),
}

const IDENTITY: &str = "weir_identity";

/// The first [`USUAL_PARTS`] are the default fields of several tables.
const PARTS: [(&str, FieldType, Part); 10] = [
    ("op", FieldType::String, Part::Op),
    ("table", FieldType::String, Part::Table),
    ("key", FieldType::Json, Part::Key),
    ("before", FieldType::Json, Part::Before),
    ("after", FieldType::Json, Part::After),
    ("unchanged", FieldType::Json, Part::Unchanged),
    ("position", FieldType::String, Part::Position),
    ("commit_time", FieldType::Timestamp, Part::CommitTime),
    (IDENTITY, FieldType::String, Part::Identity),
    ("weir_values", FieldType::Json, Part::Values),
];
const USUAL_PARTS: usize = 8;

/// A column of the only table, as a field.
#[derive(Clone)]
pub(super) struct TypedColumn {
    pub name: String,
    pub field: Field,
    pub shape: Shape,
}

#[derive(Clone)]
pub(super) struct Schema {
    pub columns: Vec<TypedColumn>,
    pub zone: TimeZone,
}

impl Schema {
    pub async fn add_columns(
        &mut self,
        catalog: &Connection,
        table: &Table,
    ) -> Result<(), ConnectorError> {
        let mut columns = Vec::new();
        for column in &table.columns {
            let is_taken = |name: &str| {
                PARTS.iter().any(|it| it.0 == name)
                    || (name != column.name && table.columns.iter().any(|it| it.name == name))
            };
            let mut field = column.name.clone();
            while is_taken(&field) {
                field.insert_str(0, "column_");
            }
            let shape = Shape::of(catalog, column.type_id).await?;
            let (name, field) = (column.name.clone(), Field::new(field, shape.field_type()));
            columns.push(TypedColumn { name, field, shape });
        }
        self.columns = columns;
        Ok(())
    }

    pub fn complete(&self, descriptor: &mut SourceDescriptor) {
        let parts = PARTS.map(|it| Field::new(it.0, it.1));
        let columns = self.columns.iter().map(|it| it.field.clone());
        let defaults = if self.columns.is_empty() {
            USUAL_PARTS
        } else {
            1
        };
        let defaults = parts[..defaults].iter().cloned().chain(columns.clone());
        descriptor.defaults = defaults.map(|it| it.name).collect();
        descriptor.fields = parts[..=USUAL_PARTS]
            .iter()
            .cloned()
            .chain(columns)
            .collect();
        descriptor.dead_letter_fields =
            parts.into_iter().filter(|it| it.name != IDENTITY).collect();
        descriptor.identity = Identity::Fields(&["table", IDENTITY]);
    }

    /// The part that each of `fields` is, and a schema of only the columns among them.
    pub fn select(&self, fields: &[Field]) -> (Vec<(Part, FieldType)>, Self) {
        let mut columns = Vec::new();
        let part = |field: &Field| match self.columns.iter().find(|it| it.field == *field) {
            Some(column) => {
                columns.push(column.clone());
                (Part::Column(columns.len() - 1), field.kind)
            }
            None => {
                let found = PARTS.iter().find(|it| it.0 == field.name);
                (
                    found.expect("it is a field of the descriptor").2,
                    field.kind,
                )
            }
        };
        let parts = fields.iter().map(part).collect();
        (
            parts,
            Self {
                columns,
                zone: self.zone.clone(),
            },
        )
    }
}
