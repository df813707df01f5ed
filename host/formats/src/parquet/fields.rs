//! The fields of a source that reads Parquet files, and how a redrive restores them.

use std::collections::HashMap;

use weir_core::{
    Messages, RowFailure, SourceDescriptor,
    records::{Column, ColumnBuilder, Field, FieldType, Records, Value, write_json_object},
};
use weir_manifest::{FieldRule, Key, Manifest, Problem};

use super::{Samples, file::unsupported};
use crate::framing::{LINE_NUMBER, MESSAGE};

/// In a dead letter, the whole row as JSON, if it has a value that its field cannot hold. It is
/// [`NO_ROW`] in the letter of an unreadable file.
const UNFIT: &str = "weir_unfit";
const NO_ROW: Value<'_> = Value::Json("{}");

/// What a field holds.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Content {
    Column,
    WholeRow,
    RowNumber,
    Unfit,
    /// This fact about the file, which the source knows.
    Metadata(Field),
}

/// The columns, then `message`, `line_number` and the source's metadata. If a column has the name of
/// one of those, that one gets the prefix `weir_`.
#[derive(Clone, Debug)]
pub struct ParquetFields {
    pub(super) columns: Vec<Field>,
    pub(super) others: Vec<(Field, Content)>,
    /// The step passes every column on, so it must not drop one that it does not know.
    pub(super) takes_all: bool,
}

impl ParquetFields {
    /// The columns are those of `samples`. Without any, they are those that `[fields]` describes.
    /// `metadata` are the source's fields about a file, such as its name.
    pub fn plan(
        samples: &Samples,
        metadata: &[Field],
        manifest: &Manifest,
    ) -> Result<Self, Problem> {
        let built_in = [
            (Field::new(MESSAGE, FieldType::String), Content::WholeRow),
            (
                Field::new(LINE_NUMBER, FieldType::Integer),
                Content::RowNumber,
            ),
            (Field::new(UNFIT, FieldType::Json), Content::Unfit),
        ];
        let metadata = (metadata.iter()).map(|it| (it.clone(), Content::Metadata(it.clone())));
        let mut others = Vec::from_iter(built_in.into_iter().chain(metadata));
        let takes_all = manifest.fields.is_empty()
            && manifest.child.is_none()
            && manifest.downstream.iter().any(|it| it.select.is_none());
        let columns = match (samples.has_file, &samples.error) {
            (true, _) => sampled(samples, takes_all, manifest)?,
            (false, Some(cause)) if manifest.fields.is_empty() => {
                return Err(Key::new("source").problem(cause));
            }
            (false, _) => declared(manifest, &others)?,
        };
        for (field, _) in &mut others {
            while columns.iter().any(|it| it.name == field.name) {
                field.name.insert_str(0, "weir_");
            }
        }
        Ok(Self {
            columns,
            others,
            takes_all,
        })
    }

    /// Sets all that a descriptor says about fields, except their `identity`.
    pub fn describe(&self, descriptor: &mut SourceDescriptor) {
        descriptor.fields = self.without(&Content::Unfit);
        descriptor.dead_letter_fields = self.without(&Content::WholeRow);
        descriptor.defaults = self.columns.iter().map(|it| it.name.clone()).collect();
        descriptor.is_typed = true;
        descriptor.position_unit = "row";
        descriptor.hint = Some("`message` is the whole row as JSON");
    }

    fn without(&self, content: &Content) -> Vec<Field> {
        let others = self.others.iter().filter(|it| it.1 != *content);
        let all = self.columns.iter().chain(others.map(|it| &it.0));
        all.cloned().collect()
    }

    pub(super) fn content(&self, field: &Field) -> Content {
        let other = self.others.iter().find(|it| it.0.name == field.name);
        other.map_or(Content::Column, |it| it.1.clone())
    }

    /// A message that fails for `reason`, and stands for a file's rows from the number `row` on.
    /// `metadata` is as for [`super::ParquetReader::next`].
    pub fn unreadable(
        &self,
        fields: &[Field],
        row: u64,
        reason: String,
        metadata: impl Fn(&Field, usize) -> Column,
    ) -> Messages {
        let column = |field: &Field| {
            let value = match self.content(field) {
                Content::Metadata(field) => return metadata(&field, 1),
                Content::RowNumber => Value::Integer(row as i64),
                Content::Unfit => NO_ROW,
                Content::Column | Content::WholeRow => Value::Null,
            };
            ColumnBuilder::collect(field.kind, [value])
        };
        Messages {
            records: Records::new(1, fields.iter().map(column).collect()),
            positions: vec![row.into()],
            deadlines: Vec::new(),
            defects: vec![RowFailure::new(0, reason)],
        }
    }

    /// For [`weir_core::Source::restore_fields`].
    pub fn restore(&self, stored: &Records, fields: &[Field]) -> (Records, Vec<RowFailure>) {
        let names = self.without(&Content::WholeRow);
        let by_name: HashMap<_, _> = names.iter().zip(stored.columns()).collect();
        let column = |field| match by_name.get(field) {
            Some(&column) => column.clone(),
            None => whole_rows(&self.columns, stored.columns(), stored.rows()),
        };
        let records = Records::new(stored.rows(), fields.iter().map(column).collect());
        let unfit = names.iter().zip(stored.columns());
        let unfit = unfit.filter(|it| self.content(it.0) == Content::Unfit);
        let failures = unfit.flat_map(|(Field { name, .. }, column)| {
            (0..stored.rows()).filter_map(move |row| {
                let reason = match column.value(row) {
                    Value::Null => return None,
                    NO_ROW => "its letter has no row, as the file was unreadable; copy the file to a new \
                               name to have it read again",
                    _ => &format!(
                        "it has values that fit no field; put them right in the letter, and remove its `{name}`"
                    ),
                };
                Some(RowFailure::new(row, reason))
            })
        });
        (records, failures.collect())
    }
}

fn sampled(samples: &Samples, takes_all: bool, manifest: &Manifest) -> Result<Vec<Field>, Problem> {
    if let Some(name) = &samples.unsupported
        && takes_all
    {
        let problem = Key::new("source").problem(unsupported(name));
        return Err(problem.fix("list the other columns in `[fields]`"));
    }
    // `None` for a column whose rules disagree, or depend on its own type.
    let mut wanted = HashMap::new();
    for (name, rule) in &manifest.fields {
        let kind = rule
            .kind
            .filter(|_| rule.format.is_none() && declared_type(rule) == rule.kind);
        let entry = wanted.entry(rule.origin(name, manifest.body()));
        entry
            .and_modify(|it| *it = kind.filter(|_| *it == kind))
            .or_insert(kind);
    }
    let mut columns = Vec::from_iter(samples.columns.iter().map(|it| it.field.clone()));
    for column in &mut columns {
        // Another file's values must not have to pass through the narrower type of the sample's.
        if !matches!(column.kind, FieldType::String | FieldType::Binary)
            && let Some(&Some(kind @ (FieldType::Number | FieldType::Decimal | FieldType::String))) =
                wanted.get(&*column.name)
        {
            column.kind = kind;
        }
    }
    Ok(columns)
}

fn declared(manifest: &Manifest, others: &[(Field, Content)]) -> Result<Vec<Field>, Problem> {
    const NO_FILE: &str = "there is no Parquet file yet to take the columns from";
    if manifest.fields.is_empty() {
        let problem = Key::new("source").problem(NO_FILE);
        return Err(problem.fix("list the columns and their types in `[fields]`"));
    }
    let mut columns: Vec<Field> = Vec::new();
    for (name, rule) in &manifest.fields {
        let origin = rule.origin(name, manifest.body());
        if others.iter().any(|it| it.0.name == origin) {
            continue;
        }
        let kind = declared_type(rule).ok_or_else(|| {
            let problem = Key::new("fields").join(name).problem(NO_FILE);
            problem.fix("give the field a `type`")
        })?;
        match columns.iter_mut().find(|it| it.name == origin) {
            // Every type converts to text and back.
            Some(column) if column.kind != kind => column.kind = FieldType::String,
            Some(_) => {}
            None => columns.push(Field::new(origin, kind)),
        }
    }
    Ok(columns)
}

/// The type that a rule takes its column as.
fn declared_type(rule: &FieldRule) -> Option<FieldType> {
    let parses = rule.format.is_some() || rule.timezone.is_some();
    match rule {
        _ if rule.charset.is_some() => Some(FieldType::Binary),
        _ if rule.pointer.is_some() => Some(FieldType::Json),
        _ if parses || rule.decimal_separator.is_some() => Some(FieldType::String),
        _ => rule.kind,
    }
}

/// Each row as the text of a JSON object, with a member for each of `fields`.
pub(super) fn whole_rows(fields: &[Field], columns: &[Column], rows: usize) -> Column {
    let (mut whole, mut json) = (ColumnBuilder::new(FieldType::String, rows), Vec::new());
    for row in 0..rows {
        json.clear();
        let members = fields.iter().zip(columns);
        let members = members.map(|(field, it)| (field.name.as_str(), it.value(row)));
        write_json_object(members, &mut json);
        whole.push(Value::String(&String::from_utf8_lossy(&json)));
    }
    whole.finish()
}
