//! One budget for all of an instance's memories and tables.

use wasmtime::ResourceLimiter;
use weir_manifest::Size;

const TABLE_ELEMENT_BYTES: usize = size_of::<usize>();

pub(crate) struct Budget {
    limit: Size,
    used: usize,
}

impl Budget {
    pub fn new(limit: Size) -> Self {
        Self { limit, used: 0 }
    }

    pub fn used(&self) -> usize {
        self.used
    }

    /// Passing the limit traps. A mere refusal would surface as the child's own, vaguer, failure.
    fn charge(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
        unit: usize,
    ) -> wasmtime::Result<bool> {
        let more = desired.saturating_sub(current).saturating_mul(unit);
        let used = self.used.saturating_add(more);
        if used > self.limit.0 {
            wasmtime::bail!(
                "it needed more than its `memory` ({}); raise that, or make batches smaller",
                self.limit
            );
        }
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        self.used = used;
        Ok(true)
    }
}

impl ResourceLimiter for Budget {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.charge(current, desired, maximum, 1)
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.charge(current, desired, maximum, TABLE_ELEMENT_BYTES)
    }
}
