//! Matches the step's fields to a child's row type, and reads rows of it.

use serde::Deserialize;

use crate::{
    Error, FromValue, Json, Result,
    bindings::records::{Batch, Field, FieldType},
    column::{Cell, Reader},
    error::SourceLocation,
    mask::Mask,
};

pub trait FromRow<'a>: Sized {
    fn wanted() -> Vec<Wanted>;

    fn read(input: &Input<'a>, row: usize) -> Result<Self>;
}

pub struct Wanted {
    name: &'static str,
    accepts: &'static [FieldType],
}

/// Where a wanted field is in every batch.
pub(crate) struct Found {
    pub name: &'static str,
    pub column: usize,
    pub kind: FieldType,
}

impl Wanted {
    pub fn of<'a, T: FromValue<'a>>(name: &'static str) -> Self {
        Self {
            name,
            accepts: T::ACCEPTS,
        }
    }

    /// The field as the child declares it.
    pub(crate) fn field(&self) -> Field {
        Field {
            name: self.name.to_owned(),
            type_: self.accepts[0],
        }
    }

    /// The field's column and type among `fields`, or an error that says how to add it.
    pub(crate) fn find(&self, fields: &[Field]) -> Result<Found, String> {
        let Self { name, accepts } = self;
        let fix = format!("`{} = \"{}\"`", toml_key(name), type_name(accepts[0]));
        let exact = fields.iter().position(|field| field.name == *name);
        // Ignore case: a file's header may say `Sensor`.
        let similar = || {
            fields
                .iter()
                .position(|it| it.name.eq_ignore_ascii_case(name))
        };
        let Some(column) = exact.or_else(similar) else {
            let given: Vec<&str> = fields.iter().map(|field| field.name.as_str()).collect();
            return Err(format!(
                "it needs the field `{name}`, and gets only `{}`; add it to `[fields]`, as in {fix}",
                given.join("`, `")
            ));
        };
        match fields[column].type_ {
            kind if accepts.contains(&kind) => Ok(Found { name, column, kind }),
            kind => Err(format!(
                "the field `{name}` has the type {}; give it its type in `[fields]`, as in {fix}",
                type_name(kind)
            )),
        }
    }
}

fn toml_key(name: &str) -> String {
    let is_bare = |letter: char| letter.is_ascii_alphanumeric() || "_-".contains(letter);
    match name.chars().all(is_bare) {
        true => name.to_owned(),
        false => serde_json::Value::from(name).to_string(),
    }
}

pub(crate) fn type_name(kind: FieldType) -> String {
    format!("{kind:?}")
        .replace("FieldType::", "")
        .to_lowercase()
}

/// A batch's columns, in the order of [`FromRow::wanted`].
pub struct Input<'a> {
    pub(crate) rows: usize,
    columns: Vec<Reader<'a>>,
    found: &'a [Found],
    function: SourceLocation,
}

impl<'a> Input<'a> {
    pub(crate) fn new(batch: &'a Batch, found: &'a [Found], function: SourceLocation) -> Self {
        let reader = |it: &Found| Reader::new(&batch.columns[it.column], it.kind);
        Self {
            rows: batch.rows as usize,
            columns: found.iter().map(reader).collect(),
            found,
            function,
        }
    }

    /// The reason reported to the host for an error caused by these rows.
    pub(crate) fn reason(&self, error: &Error, rows: impl IntoIterator<Item = usize>) -> String {
        let Some(location) = error.caught_at() else {
            return error.to_string();
        };
        let mut mask = Mask::over(error.reason());
        for row in rows {
            self.hide(row, &mut mask);
        }
        format!("{} ({})", mask.finish(), location.or(self.function))
    }

    pub(crate) fn hide(&self, row: usize, mask: &mut Mask<'_>) {
        for (field, cell) in self.cells(row) {
            mask.hide(field.name, cell);
        }
    }

    pub(crate) fn cells(&self, row: usize) -> impl Iterator<Item = (&'a Found, Cell<'a>)> {
        let cells = self.columns.iter().map(move |column| column.get(row));
        self.found.iter().zip(cells)
    }

    #[inline]
    pub fn read<T: FromValue<'a>>(&self, column: usize, row: usize, name: &str) -> Result<T> {
        T::read(self.columns[column].get(row)).map_err(|error| error.in_field(name))
    }
}

/// A lone value is the field `message`.
macro_rules! message_rows {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<'a, $($generics)*> FromRow<'a> for $type {
            fn wanted() -> Vec<Wanted> {
                vec![Wanted::of::<Self>("message")]
            }

            #[inline]
            fn read(input: &Input<'a>, row: usize) -> Result<Self> {
                input.read(0, row, "message")
            }
        }
    )*};
}

message_rows!([] &'a str, [] String, [] &'a [u8], [] Vec<u8>, [T: Deserialize<'a>] Json<T>);
