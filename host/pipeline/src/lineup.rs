//! A running step's children, which others can take the place of between batches.

use std::sync::{Arc, PoisonError, RwLock};

use crate::{Child, tree::Tree};

pub struct Lineup(RwLock<Arc<Tree>>);

impl Lineup {
    pub(crate) fn new(tree: Tree) -> Self {
        Self(RwLock::new(Arc::new(tree)))
    }

    /// A batch keeps the one that it started on.
    pub(crate) fn tree(&self) -> Arc<Tree> {
        self.0
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    /// Whether the step's routes fit `children`, which are in the manifest's order.
    pub fn fits(&self, children: &[Arc<dyn Child>]) -> bool {
        let tree = self.tree();
        let outputs = tree.nodes.iter().map(|node| node.child.outputs());
        outputs.eq(children.iter().map(|child| child.outputs()))
    }

    /// Gives `false`, and changes nothing, unless they fit.
    #[must_use]
    pub fn swap(&self, children: &[Arc<dyn Child>]) -> bool {
        let fits = self.fits(children);
        if fits {
            let mut tree = Tree::clone(&self.tree());
            for (node, child) in tree.nodes.iter_mut().zip(children) {
                (node.child, node.health) = (child.clone(), Arc::default());
            }
            *self.0.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(tree);
        }
        fits
    }
}
