//! A sink's per-message setting: a constant, or a field of each record.

use indexmap::IndexMap;
use weir_manifest::{Constant, Key, Problem, Setting};
use weir_pipeline::{
    Layout,
    records::{FieldType, Records, Value},
};

pub(crate) enum Supply {
    Constant(Constant),
    Column(usize),
}

impl Supply {
    pub fn plan(setting: &Setting, layout: &Layout, key: &Key) -> Result<Self, Problem> {
        Ok(match setting {
            Setting::Constant(constant) => Self::Constant(constant.clone()),
            Setting::Field(name) => Self::Column(layout.require(&name.field, &key.join("field"))?),
        })
    }

    pub fn value<'a>(&'a self, records: &'a Records, row: usize) -> Value<'a> {
        match self {
            Self::Constant(constant) => constant_value(constant),
            Self::Column(column) => records.value(*column, row),
        }
    }

    /// Converts a constant now, so that it does not fail every record later.
    pub fn check<T>(
        &self,
        key: &Key,
        convert: impl Fn(Value<'_>) -> Result<T, String>,
    ) -> Result<Option<T>, Problem> {
        match self {
            Self::Constant(constant) => convert(constant_value(constant))
                .map(Some)
                .map_err(|cause| key.problem(format!("this {cause}"))),
            Self::Column(_) => Ok(None),
        }
    }
}

/// A sink's `headers`, and those that `keep` brings.
pub(crate) struct Headers {
    pub kept: Option<usize>,
    /// Columns of pairs that all become headers.
    pub columns: Vec<usize>,
    pub named: Vec<(String, Supply)>,
}

impl Headers {
    pub fn plan(
        settings: &IndexMap<String, Setting>,
        layout: &Layout,
        key: &Key,
    ) -> Result<Self, Problem> {
        let is_pairs = |&column: &usize| layout.fields[column].kind == FieldType::Pairs;
        let kept = layout.kept("headers").filter(is_pairs);
        let (mut columns, mut named) = (Vec::from_iter(kept), Vec::new());
        for (name, setting) in settings {
            let key = key.join("headers").join(name);
            match setting {
                Setting::Constant(Constant::Text(field))
                    if name == "field" && settings.len() == 1 =>
                {
                    let column = Some(layout.require(field, &key)?).filter(is_pairs);
                    columns.push(column.ok_or_else(|| {
                        let fix =
                            format!("for one header, write `{field} = {{ field = \"{field}\" }}`");
                        key.problem(format!("`{field}` is not a field of pairs"))
                            .fix(fix)
                    })?);
                }
                _ => named.push((name.clone(), Supply::plan(setting, layout, &key)?)),
            }
        }
        columns.dedup();
        Ok(Self {
            kept,
            columns,
            named,
        })
    }

    pub fn pairs<'a>(
        &'a self,
        records: &'a Records,
        row: usize,
    ) -> impl Iterator<Item = (&'a str, Option<&'a [u8]>)> {
        let values = self.columns.iter().map(move |&at| records.value(at, row));
        let all = values.filter_map(|value| match value {
            Value::Pairs(pairs) => Some(pairs.iter()),
            _ => None,
        });
        all.flatten()
    }

    /// Without the nulls.
    pub fn named<'a>(
        &'a self,
        records: &'a Records,
        row: usize,
    ) -> impl Iterator<Item = (&'a str, Value<'a>)> {
        let all = self.named.iter();
        let all = all.map(move |(name, supply)| (name.as_str(), supply.value(records, row)));
        all.filter(|(_, value)| *value != Value::Null)
    }
}

/// An error finishes a sentence about the value.
pub(crate) fn whole(value: Value<'_>, least: i64, most: i64) -> Result<i64, String> {
    let number = match value {
        Value::Integer(number) => Some(number),
        _ => String::from_utf8_lossy(&value.to_bytes()).parse().ok(),
    };
    number
        .filter(|number| (least..=most).contains(number))
        .ok_or_else(|| format!("is not a whole number from {least} to {most}"))
}

pub(crate) fn constant_value(constant: &Constant) -> Value<'_> {
    match constant {
        Constant::Boolean(flag) => Value::Boolean(*flag),
        Constant::Integer(number) => Value::Integer(*number),
        Constant::Number(number) => Value::Number(*number),
        Constant::Text(text) => Value::String(text),
    }
}
