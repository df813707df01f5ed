//! Stands in for the child of a step that has none.

use async_trait::async_trait;
use weir_core::{
    CallKind, Child, ChildFailure, Emitted, Outcome, Output,
    records::{Field, Records},
};

/// It gives its input as its one output.
pub(crate) struct Passthrough([Output; 1]);

impl Passthrough {
    pub fn new(fields: &[Field]) -> Self {
        let (name, fields) = ("source".to_owned(), fields.to_vec());
        Self([Output { name, fields }])
    }
}

#[async_trait]
impl Child for Passthrough {
    fn outputs(&self) -> &[Output] {
        &self.0
    }

    fn digest(&self) -> String {
        String::new()
    }

    async fn transform(&self, input: &Records, _: CallKind) -> Result<Outcome, ChildFailure> {
        let (records, origins) = (input.clone(), Some((0..input.rows() as u32).collect()));
        Ok(Outcome {
            outputs: vec![Emitted { records, origins }],
            ..Outcome::default()
        })
    }
}
