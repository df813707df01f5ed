//! Limits the live instances of a sandbox, and keeps idle ones for reuse.

use std::sync::{
    Arc, Mutex, Weak,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use futures::FutureExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use wasmtime::Store;
use weir_core::lock;

use super::{
    memory::{MemoryPool, MemoryReservation},
    state::InstanceState,
};
use crate::abi::exports::Exports;

/// An instantiated component whose `init` has run.
pub(crate) struct Instance {
    pub store: Store<InstanceState>,
    pub exports: Exports,
    /// Declared last, so that the slot is released only after the store that occupies it is dropped.
    pub _slot: OwnedSemaphorePermit,
}

/// One child's instances between batches, with `instance = "reuse"`.
pub(crate) type IdleInstances = Mutex<Vec<Instance>>;

pub(crate) struct InstancePool {
    slots: Arc<Semaphore>,
    memory: MemoryPool,
    /// The number of tasks that wait for a permit.
    waiters: AtomicUsize,
    idle_lists: Mutex<Vec<Weak<IdleInstances>>>,
}

/// A permit to hold one live instance.
pub(crate) struct InstancePermit {
    pub slot: OwnedSemaphorePermit,
    pub reservation: MemoryReservation,
}

impl InstancePool {
    pub fn new(instances: u32, memory: usize) -> Self {
        Self {
            slots: Arc::new(Semaphore::new(instances as usize)),
            memory: MemoryPool::new(memory),
            waiters: AtomicUsize::new(0),
            idle_lists: Mutex::default(),
        }
    }

    /// Waits for a slot and `bytes` of memory. Before it waits, it drops all idle instances to
    /// free theirs.
    pub async fn acquire(&self, bytes: usize) -> InstancePermit {
        let acquire = || async {
            let slot = self.slots.clone().acquire_owned().await;
            InstancePermit {
                slot: slot.expect("the semaphore is never closed"),
                reservation: self.memory.reserve(bytes).await,
            }
        };
        if let Some(permit) = tokio::task::unconstrained(acquire()).now_or_never() {
            return permit;
        }
        let _waiter = WaiterGuard::new(&self.waiters);
        let lists: Vec<Arc<IdleInstances>> = lock(&self.idle_lists)
            .iter()
            .filter_map(Weak::upgrade)
            .collect();
        lists.iter().for_each(|idle| lock(idle).clear());
        drop(lists);
        acquire().await
    }

    /// Creates a child's list of idle instances, which the pool may empty at any time.
    pub fn new_idle_list(&self) -> Arc<IdleInstances> {
        let (idle, mut lists) = (Arc::default(), lock(&self.idle_lists));
        lists.retain(|it| it.strong_count() > 0);
        lists.push(Arc::downgrade(&idle));
        idle
    }

    /// Keeps `instance` for reuse, or drops it if a task is waiting for a permit.
    pub fn release(&self, instance: Instance, idle: &IdleInstances) {
        let mut idle = lock(idle);
        if self.waiters.load(SeqCst) == 0 {
            idle.push(instance);
        }
    }
}

/// Counts one waiter until it is dropped, so that a cancelled wait is uncounted too.
struct WaiterGuard<'a>(&'a AtomicUsize);

impl<'a> WaiterGuard<'a> {
    fn new(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, SeqCst);
        Self(count)
    }
}

impl Drop for WaiterGuard<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}
