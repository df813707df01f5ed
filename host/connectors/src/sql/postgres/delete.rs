//! The sink's `delete`: which records delete rows, and the SQL that does it.

use weir_core::{
    Layout,
    records::{FieldType, Value},
};
use weir_manifest::{Key, Problem};

use super::{insert::Target, types::PostgresDialect};
use crate::{
    common::BuildContext,
    sql::{config::PostgresSinkConfig, dialect::Dialect},
};

/// Has a row if a foreign key from the table to itself acts on deletions.
pub(super) const CASCADES: &str = "SELECT conname::text FROM pg_constraint \
    WHERE conrelid = $1::regclass AND confrelid = conrelid AND confdeltype IN ('c', 'n', 'd') LIMIT 1";

/// What a record does to the table.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Action {
    Store,
    Delete,
    Truncate,
}

impl Action {
    /// Reads the field of `delete`. An unknown word might mean a deletion, so it is refused.
    pub fn of(value: Value<'_>) -> Result<Self, String> {
        let word = match value {
            Value::Json(json) => json.trim().trim_matches('"'),
            Value::String(text) => text,
            Value::Boolean(true) => "true",
            _ => "false",
        };
        match word {
            "true" | "delete" => Ok(Self::Delete),
            "truncate" => Ok(Self::Truncate),
            "false" | "null" | "read" | "insert" | "update" => Ok(Self::Store),
            _ => Err(
                "the field of `delete` is none of true, false, `read`, `insert`, `update`, \
                      `delete` and `truncate`"
                    .to_owned(),
            ),
        }
    }
}

/// The index in the records of the field of `delete`, if there is one.
pub(super) fn plan(
    config: &PostgresSinkConfig,
    key: &Key,
    layout: &Layout,
    context: BuildContext<'_>,
) -> Result<Option<usize>, Problem> {
    use FieldType::{Boolean, Json, String};
    let Some(delete) = &config.delete else {
        return Ok(None);
    };
    let key = key.join("delete");
    let field = layout.require(&delete.field, &key.join("field"))?;
    let (cause, fix) = if config.key.as_ref().is_none_or(|it| it.each().is_empty()) {
        (
            "`delete` needs a `key`",
            "name the columns of a unique index in `key`",
        )
    } else if config.version.is_some() {
        (
            "a deleted row keeps no `version`, so an older record could bring it back",
            "remove `version`; the records of a key are applied in their order",
        )
    } else if !context.manifest.batch.ordered {
        (
            "a deletion must not overtake the records of its key",
            "remove `batch.ordered`",
        )
    } else if !matches!(layout.fields[field].kind, Boolean | String | Json) {
        (
            "this field is neither a boolean nor text",
            "compute a boolean in `select`",
        )
    } else {
        return Ok(Some(field));
    };
    Err(key.problem(cause).fix(fix))
}

pub(super) struct Deleter {
    /// The index in the records of the field of `delete`.
    pub field: usize,
    /// Unlike `TRUNCATE`, this does not block the table's readers.
    pub delete_all: String,
    /// Takes an array for each column of the key, and one that is null except for deletions. Returns
    /// the numbers, from 1, of the deletions and of the earlier records of their keys. Only the server
    /// can tell which keys are equal.
    pub delete_keys: String,
    /// Deleting a row may change others, so it must not overtake the records of any key.
    pub cascades: bool,
}

impl Deleter {
    /// `key` has indices into `targets`.
    pub fn new(
        field: usize,
        table: &str,
        targets: &[Target],
        key: &[usize],
        cascades: bool,
    ) -> Self {
        let list = |each: &dyn Fn(usize, &Target) -> String| {
            let items = (1..)
                .zip(key)
                .map(|(number, &at)| each(number, &targets[at]));
            Vec::from_iter(items).join(", ")
        };
        let arrays = list(&|number, _| format!("${number}"));
        let names = list(&|number, _| format!("c{number}"));
        let values = list(&|number, target| target.value(&format!("c{number}")));
        let columns = list(&|_, target| PostgresDialect.quote(&target.column.name));
        let flags = key.len() + 1;
        Self {
            field,
            cascades,
            delete_all: format!("DELETE FROM {table}"),
            delete_keys: format!(
                "WITH weir_given AS (SELECT * FROM unnest({arrays}, ${flags}) \
                     WITH ORDINALITY AS given ({names}, flag, number)), \
                 weir_deleted AS (DELETE FROM {table} WHERE ({columns}) IN \
                     (SELECT {values} FROM weir_given WHERE flag IS NOT NULL)) \
                 SELECT number FROM (SELECT number, count(flag) OVER \
                     (PARTITION BY {values} ORDER BY number DESC) AS later FROM weir_given) AS counted \
                 WHERE later > 0"
            ),
        }
    }
}
