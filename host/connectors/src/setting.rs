//! A sink's per-message setting: a constant, or a field of each record.

use weir_manifest::{Constant, Key, Problem, Setting};
use weir_pipeline::{
    Layout,
    records::{Records, Value},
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

    /// Tries a constant now, so that it does not fail every record later.
    pub fn check<T>(
        &self,
        key: &Key,
        convert: impl Fn(Value<'_>) -> Result<T, String>,
    ) -> Result<(), Problem> {
        match self {
            Self::Constant(constant) => convert(constant_value(constant))
                .map(drop)
                .map_err(|cause| key.problem(format!("this {cause}"))),
            Self::Column(_) => Ok(()),
        }
    }
}

pub(crate) fn constant_value(constant: &Constant) -> Value<'_> {
    match constant {
        Constant::Boolean(flag) => Value::Boolean(*flag),
        Constant::Integer(number) => Value::Integer(*number),
        Constant::Number(number) => Value::Number(*number),
        Constant::Text(text) => Value::String(text),
    }
}
