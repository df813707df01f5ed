//! `[child.state]` and `[dedupe]`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Key, Names, Period, Problem, within};

const MAX_KEY_FIELDS: usize = 16;

/// Each of a row's windows costs a call of the child's method and a stored entry.
const MAX_WINDOWS_PER_ROW: u128 = 1440;

/// Gives a keyed child a durable state for each key, or for each window of a key.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct State {
    /// The field that a row's key is in, or up to 16 fields. A row whose key is null fails.
    /// Default: one key for all rows.
    pub key: Option<Names>,
    /// The timestamp field with a row's event time. Default: the message's own `timestamp`, or else
    /// the time when it was read.
    pub time: Option<String>,
    pub window: Option<Window>,
    /// How far out of order rows may come. Windows close, and timers fire, this much later.
    pub lateness: Period,
    /// What happens to a row whose windows have all ended.
    pub late: Late,
    /// Once a partition has been caught up and quiet for this long, its event time goes on with the
    /// clock; 0 is never.
    pub idle: Period,
    /// Without windows, delete a key's state and timer this long after its last row, in event time;
    /// 0 keeps them.
    pub ttl: Period,
}

impl Default for State {
    fn default() -> Self {
        Self {
            key: None,
            time: None,
            window: None,
            lateness: Period::seconds(5),
            late: Late::Fail,
            idle: Period::seconds(60),
            ttl: Period::default(),
        }
    }
}

/// Tumbling windows have a `size`, hopping windows also `every`, and sessions only a `gap`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table, such as { size = \"1m\" }")]
pub struct Window {
    /// A window's length. It holds its start and not its end, and windows are aligned to 1970.
    pub size: Option<Period>,
    /// The time from one window's start to the next. A row may be in up to 1,440 windows. Default:
    /// `size`.
    pub every: Option<Period>,
    /// A session runs from its first row until this long after its last.
    pub gap: Option<Period>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Late {
    /// Its message fails, as `[errors]` and `[dead_letter]` say.
    Fail,
    /// It is dropped and counted.
    Skip,
}

/// Drops a row whose key was seen before, ahead of any child.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Dedupe {
    /// The field that identifies a row, or up to 16 fields. A row whose key is null fails.
    pub key: Names,
    /// How long a key is remembered, by the clock, from when it was first seen.
    pub within: Period,
}

impl State {
    pub fn key_fields(&self) -> Vec<&str> {
        self.key.as_ref().map(Names::each).unwrap_or_default()
    }

    pub fn validate(&self, key: &Key) -> Result<(), Problem> {
        (self.key.iter()).try_for_each(|names| key_fields(names, key))?;
        let Some(window) = &self.window else {
            return Ok(());
        };
        if self.ttl.nonzero().is_some() {
            let problem = key.join("ttl").problem("a window's state ends with it");
            return Err(problem.fix("remove `ttl`, or `window`"));
        }
        window.validate(&key.join("window"))
    }
}

impl Window {
    fn validate(&self, key: &Key) -> Result<(), Problem> {
        let periods = [
            ("size", self.size),
            ("every", self.every),
            ("gap", self.gap),
        ];
        for (name, period) in periods {
            if period.is_some_and(|it| it.0.as_millis() == 0) {
                let problem = key.join(name).problem(format!("`{name}` is too short"));
                return Err(problem.fix("use \"1ms\" or more"));
            }
        }
        match (self.size, self.every, self.gap) {
            (Some(size), Some(every), None) if every.0 > size.0 => Err(key
                .join("every")
                .problem("`every` is longer than `size`, so some rows would be in no window")
                .fix("make it at most `size`")),
            (Some(size), Some(every), None)
                if size.0.as_micros() > every.0.as_micros() * MAX_WINDOWS_PER_ROW =>
            {
                Err(key
                    .join("every")
                    .problem(format!(
                        "each row would be in more than {MAX_WINDOWS_PER_ROW} windows"
                    ))
                    .fix("raise `every`, or lower `size`"))
            }
            (Some(_), _, None) | (None, None, Some(_)) => Ok(()),
            _ => Err(key
                .problem("this is not one kind of window")
                .fix("set `size`, or `size` and `every`, or only `gap`")),
        }
    }
}

impl Dedupe {
    pub(crate) fn validate(&self) -> Result<(), Problem> {
        let key = Key::new("dedupe");
        if self.within.nonzero().is_none() {
            let problem = key.join("within").problem("no key would be remembered");
            return Err(problem.fix("write a time such as \"24h\""));
        }
        key_fields(&self.key, &key)
    }
}

fn key_fields(names: &Names, section: &Key) -> Result<(), Problem> {
    within(section, "key", names.each().len(), 1..=MAX_KEY_FIELDS)
        .map_err(|it| it.fix(format!("name 1 to {MAX_KEY_FIELDS} fields")))
}
