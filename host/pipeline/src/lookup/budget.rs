//! A limit on the memory of lookup tables, which several steps can share.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use weir_manifest::Size;

pub struct LookupBudget {
    limit: usize,
    held: AtomicUsize,
}

impl LookupBudget {
    pub fn new(limit: usize) -> Self {
        let held = AtomicUsize::new(0);
        Self { limit, held }
    }
}

/// One copy of a table's share of a budget. Dropping it releases the share.
pub(super) struct Share {
    budget: Arc<LookupBudget>,
    bytes: usize,
}

impl Share {
    pub fn new(budget: Arc<LookupBudget>) -> Self {
        Self { budget, bytes: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Fails with the budget's limit if the share would grow beyond it.
    pub fn set(&mut self, bytes: usize) -> Result<(), Size> {
        let LookupBudget { limit, held } = &*self.budget;
        let change = |total: usize| Some(total - self.bytes + bytes).filter(|it| it <= limit);
        (held.fetch_update(SeqCst, SeqCst, change)).map_err(|_| Size(*limit))?;
        self.bytes = bytes;
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.budget.held.fetch_sub(self.bytes, SeqCst);
    }
}

#[test]
fn shares_together_stay_within_the_limit_and_are_released() {
    let budget = Arc::new(LookupBudget::new(100));
    let [mut first, mut second] = [(); 2].map(|()| Share::new(budget.clone()));
    assert_eq!((first.set(70), second.set(31)), (Ok(()), Err(Size(100))));
    assert_eq!((first.set(60), second.set(40)), (Ok(()), Ok(())));
    drop(first);
    assert_eq!(second.set(100), Ok(()));
}
