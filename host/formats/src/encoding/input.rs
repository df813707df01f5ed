//! The columns that an encoder writes.

use weir_core::{
    Layout,
    records::{Field, FieldType, Records},
};
use weir_manifest::{FieldName, Key, Problem, WriterSchema, suggest};

/// Writes one record in one format. It is planned for one [`Input`].
pub(crate) trait RowEncoder: Send + Sync {
    /// An error says why the record cannot be written, and never quotes it. `out` may then have a
    /// part of it.
    fn encode(&self, records: &Records, row: usize, out: &mut Vec<u8>) -> Result<(), String>;
}

#[derive(Clone)]
pub struct Input {
    /// Each with its index in the records.
    pub(crate) columns: Vec<(Field, usize)>,
    kind: InputKind,
}

#[derive(Clone, Copy, PartialEq)]
enum InputKind {
    /// The only column's value.
    Single,
    /// A record of all the columns.
    Record,
    /// A record of those columns that the schema has.
    Selection,
}

impl Input {
    /// The input of a sink's body. `metadata` lists the columns that are sent beside it.
    pub fn of_body(
        field: Option<&FieldName>,
        schema: Option<&WriterSchema>,
        metadata: &[usize],
        layout: &Layout,
        key: &Key,
    ) -> Result<Self, Problem> {
        if let Some(name) = field {
            return Ok(Self::of_column(
                layout.require(&name.field, &key.join("body"))?,
                layout,
            ));
        }
        let omitted = schema.iter().flat_map(|it| &it.omit);
        let omitted = omitted.map(|name| layout.require(name, &key.join("schema").join("omit")));
        let omitted = omitted.collect::<Result<Vec<_>, _>>()?;
        let mut columns = Self::of_key_fields(layout).columns;
        columns.retain(|(_, at)| !metadata.contains(at) && !omitted.contains(at));
        // That is a decoded record, which is passed on whole.
        let is_whole =
            matches!(&columns[..], [(only, _)] if *only == Field::new("message", FieldType::Json));
        let kind = if is_whole {
            InputKind::Single
        } else {
            InputKind::Record
        };
        Ok(Self { columns, kind })
    }

    pub fn of_column(column: usize, layout: &Layout) -> Self {
        Self {
            columns: vec![(layout.fields[column].clone(), column)],
            kind: InputKind::Single,
        }
    }

    /// A key of the fields that its schema names.
    pub fn of_key_fields(layout: &Layout) -> Self {
        Self {
            columns: layout.fields.iter().cloned().zip(0..).collect(),
            kind: InputKind::Selection,
        }
    }

    pub(crate) fn single(&self) -> Option<&(Field, usize)> {
        self.columns
            .first()
            .filter(|_| self.kind == InputKind::Single)
    }

    pub(crate) fn is_selection(&self) -> bool {
        self.kind == InputKind::Selection
    }

    /// Refuses to drop a column that the type `owner` has no field for.
    pub(crate) fn admit_unknown<S: AsRef<str>>(
        &self,
        name: &str,
        owner: &str,
        fields: impl IntoIterator<Item = S>,
    ) -> Result<(), String> {
        if self.is_selection() {
            return Ok(());
        }
        if name == "message" {
            return Err(format!(
                "`{owner}` has no field `message`; to write the JSON that it holds, set `body = \"message\"`"
            ));
        }
        Err(format!(
            "`{owner}` has no field `{name}`; add it there, list it in `schema.omit`, or name the one \
             field to write in `body`; {}",
            suggest(name, fields)
        ))
    }
}
