//! Gives the state in one build's calls to another build, as a replay and a shadow do.

use std::borrow::Cow;

use weir_core::{
    KeyedCall, StateDeclaration,
    records::{Field, Records},
};

use crate::call_data::CallInput;

pub struct StateMapping {
    /// For each field of the new build, its column in the old one's state.
    columns: Vec<Option<usize>>,
    defaults: Records,
}

impl StateMapping {
    /// The new build may add and reorder fields. The error says what else it changed, and follows
    /// "child `NAME` ".
    pub fn new(old: &[Field], had_timers: bool, new: &StateDeclaration) -> Result<Self, String> {
        if let Some(Field { name, kind }) = old.iter().find(|it| !new.fields.contains(it)) {
            return Err(format!("no longer has the state field `{name}` as {kind}"));
        }
        if had_timers && !new.has_timers {
            return Err("no longer has timers".to_owned());
        }
        let column = |field: &Field| old.iter().position(|it| it == field);
        Ok(Self {
            columns: new.fields.iter().map(column).collect(),
            defaults: new.defaults.clone(),
        })
    }

    /// An added field gets its default.
    pub fn apply(&self, call: &KeyedCall) -> CallInput<'static> {
        let old = &call.states.values;
        let defaults = self.defaults.take(&vec![0; old.rows()]);
        let columns = self.columns.iter().zip(defaults.columns());
        let columns = columns.map(|(at, default)| at.map_or(default, |at| &old.columns()[at]));
        let mut call = call.clone();
        call.states.values = Records::new(old.rows(), columns.cloned().collect());
        CallInput::Keyed(Cow::Owned(call))
    }
}
