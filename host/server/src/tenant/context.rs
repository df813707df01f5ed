//! The resources that a tenant's steps share.

use std::sync::Arc;

use tokio::{runtime::Handle, sync::Notify};
use tokio_util::sync::CancellationToken;
use weir_core::Folder;
use weir_pipeline::{LookupBudget, MemoryBudget};

use super::{compiler::Compiler, disk::DiskUsage, log::TenantLog, step_store::StepStore};
use crate::{protocol::TenantConfig, status::StepState};

pub(super) struct TenantContext {
    pub config: TenantConfig,
    pub folder: Folder,
    pub compiler: Compiler,
    pub disk: DiskUsage,
    /// The steps that are paused or cancelled.
    pub desired: StepStore<StepState>,
    /// The steps that only an operator may restart, with the cause.
    pub halts: StepStore<String>,
    pub log: Arc<TenantLog>,
    /// The threads that run children. There is one for each core, so that having more steps does
    /// not get a tenant more CPU.
    pub workers: Handle,
    pub message_budget: Arc<MemoryBudget>,
    pub lookup_budget: Arc<LookupBudget>,
    /// Each run of a step with keyed state holds a clone, so that they can be counted.
    pub stateful_runs: Arc<()>,
    /// Notified when there is something new to report to the host.
    pub changed: Arc<Notify>,
    /// Cancelled when the process begins to shut down.
    pub closing: CancellationToken,
}

impl TenantConfig {
    pub(super) fn memory_for_instances(&self) -> usize {
        self.memory / 4 * 3
    }

    /// Half of the remaining quarter, since a message is held a second time as fields and results.
    pub(super) fn memory_for_messages(&self) -> usize {
        self.memory / 8
    }

    /// For the caches of keyed state. Like the share for lookups, it overlaps the instances'.
    pub(super) fn memory_for_state(&self) -> usize {
        self.memory / 8
    }

    /// This overlaps the instances' share, so that a tenant without lookups loses nothing to it.
    pub(super) fn memory_for_lookups(&self) -> usize {
        self.memory / 4
    }
}
