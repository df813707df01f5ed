//! The manifest keys that both sinks have.

use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use weir_core::Layout;
use weir_manifest::{Count, Key, Period, Problem, Size};

use super::has_placeholder;

const MIN_SIZE: Size = Size(1 << 10);

/// When files are finished. The first limit to be reached finishes those of all partitions.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Roll {
    /// The most bytes in a file before compression, from 1 KiB. Default: 128 MiB, and up to 4 GiB; for
    /// S3 32 MiB, and up to 256 MiB.
    pub size: Option<Size>,
    /// How long after its first record a file is finished. Default: 5 minutes, and up to 24 hours; for
    /// S3 1 minute, and up to 15.
    pub age: Option<Period>,
}

/// A number of digits, or a table with one for each field.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "invalid type, expected a number of digits or a table of them"
)]
pub enum Scale {
    All(Count),
    ByField(IndexMap<String, Count>),
}

/// What one type of sink allows in `roll`.
pub(crate) struct RollRange {
    pub default_size: Size,
    pub max_size: Size,
    pub default_age: Period,
    pub max_age: Period,
}

pub(crate) struct RollLimits {
    pub size: usize,
    pub age: Duration,
}

impl RollRange {
    /// `key` is the sink's section.
    pub fn limits(&self, roll: Option<Roll>, key: &Key) -> Result<RollLimits, Problem> {
        let (roll, key) = (roll.unwrap_or_default(), key.join("roll"));
        let size = roll.size.unwrap_or(self.default_size).0;
        if !(MIN_SIZE.0..=self.max_size.0).contains(&size) {
            let problem = key.join("size").problem("`size` is out of range");
            return Err(problem.fix(format!("use {MIN_SIZE} to {}", self.max_size)));
        }
        let age = roll.age.unwrap_or(self.default_age).0;
        if age.is_zero() || age > self.max_age.0 {
            let problem = key.join("age").problem("`age` is out of range");
            return Err(problem.fix(format!("use more than 0, and up to {}", self.max_age)));
        }
        Ok(RollLimits { size, age })
    }
}

/// For any format but Parquet.
pub(crate) fn refuse_scale(scale: Option<&Scale>, key: &Key) -> Result<(), Problem> {
    match scale {
        None => Ok(()),
        Some(_) => Err(key
            .join("scale")
            .problem("only Parquet's decimals have a scale")
            .fix("remove it, or set `format = \"parquet\"`")),
    }
}

pub(crate) fn refuse_for_dead_letters(
    path: &str,
    roll: Option<Roll>,
    timezone: Option<&str>,
    key: &Key,
) -> Result<(), Problem> {
    match roll.is_some() || timezone.is_some() || has_placeholder(path, &Layout::default()) {
        false => Ok(()),
        true => Err(key
            .problem("dead letters stay in one place, where a redrive finds them")
            .fix("remove `roll`, `timezone` and anything in braces")),
    }
}
