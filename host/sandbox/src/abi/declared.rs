//! What `init` declares, as the child returned it and once validated.

use anyhow::{Context, Result, ensure};
use weir_core::{Output, StateDeclaration};

use super::{
    bindings::{contract, keyed, records as wit},
    outcome,
};

/// What one `init` returned.
#[derive(Clone, Default)]
pub(crate) struct RawDeclaration {
    outputs: Vec<contract::Output>,
    state: Vec<wit::Field>,
    has_timers: bool,
    /// Only a keyed child has these.
    defaults: Option<wit::Batch>,
}

#[derive(Default)]
pub(crate) struct Declaration {
    pub outputs: Vec<Output>,
    pub state: Option<StateDeclaration>,
    /// What the first `init` returned.
    raw: RawDeclaration,
}

impl From<Vec<contract::Output>> for RawDeclaration {
    fn from(outputs: Vec<contract::Output>) -> Self {
        Self {
            outputs,
            ..Self::default()
        }
    }
}

impl From<keyed::Declaration> for RawDeclaration {
    fn from(declared: keyed::Declaration) -> Self {
        let outputs = declared.outputs.into_iter();
        Self {
            outputs: (outputs
                .map(|keyed::Output { name, fields }| contract::Output { name, fields }))
            .collect(),
            state: declared.state,
            has_timers: declared.has_timers,
            defaults: Some(declared.defaults),
        }
    }
}

impl Declaration {
    pub fn validate(mut raw: RawDeclaration) -> Result<Self> {
        let outputs = outcome::outputs(&raw.outputs)?;
        let state = raw.defaults.take().map(|defaults| {
            let fields = outcome::fields(&raw.state, "state field")?;
            let rows = defaults.rows;
            ensure!(rows == 1, "its state's defaults have {rows} rows, not 1");
            Ok(StateDeclaration {
                defaults: outcome::records(defaults, &fields)
                    .context("its state's defaults are malformed")?,
                fields,
                has_timers: raw.has_timers,
            })
        });
        Ok(Self {
            outputs,
            state: state.transpose()?,
            raw,
        })
    }

    /// What a later `init` has changed, if anything. Defaults may change, as a time of creation does.
    pub fn change_in(&self, later: &RawDeclaration) -> Option<&'static str> {
        let first = &self.raw;
        if first.outputs != later.outputs {
            Some("other outputs")
        } else if first.state != later.state || first.has_timers != later.has_timers {
            Some("another state")
        } else {
            None
        }
    }
}
