//! A child that another can take the place of, between batches.

use std::sync::{Arc, PoisonError, RwLock};

use async_trait::async_trait;

use crate::{Child, ChildFailure, Outcome, Output, Purpose, records::Records};

pub struct Swappable {
    outputs: Vec<Output>,
    current: RwLock<Arc<dyn Child>>,
}

impl Swappable {
    pub fn new(child: Arc<dyn Child>) -> Self {
        Self {
            outputs: child.outputs().to_vec(),
            current: RwLock::new(child),
        }
    }

    /// Gives `false`, and changes nothing, if the step's routes would not fit `child`. Batches
    /// that have started finish on the old one.
    #[must_use]
    pub fn swap(&self, child: Arc<dyn Child>) -> bool {
        let fits = child.outputs() == self.outputs;
        if fits {
            *self.current.write().unwrap_or_else(PoisonError::into_inner) = child;
        }
        fits
    }

    fn current(&self) -> Arc<dyn Child> {
        let current = self.current.read().unwrap_or_else(PoisonError::into_inner);
        current.clone()
    }
}

#[async_trait]
impl Child for Swappable {
    fn outputs(&self) -> &[Output] {
        &self.outputs
    }

    fn digest(&self) -> String {
        self.current().digest()
    }

    async fn transform(&self, input: &Records, purpose: Purpose) -> Result<Outcome, ChildFailure> {
        self.current().transform(input, purpose).await
    }
}
