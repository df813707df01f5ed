//! What a tenant's folder and state take up.

use std::{
    path::PathBuf,
    sync::Mutex,
    time::{Duration, Instant},
};

use tokio::{sync::watch, task::spawn_blocking};
use walkdir::{WalkDir, os::unix::MetadataExt};
use weir_manifest::Size;

use crate::{link::Terms, lock};

const BLOCK: u64 = 512;

/// Measuring takes at most a twentieth of the time.
const REST_FACTOR: u32 = 20;
const LEAST_REST: Duration = Duration::from_millis(500);

pub(super) struct Disk {
    folders: [PathBuf; 2],
    limit: u64,
    used: watch::Sender<u64>,
    due: Mutex<Instant>,
}

impl Disk {
    pub fn new(terms: &Terms) -> Self {
        Self {
            folders: [terms.dir.clone(), terms.state.clone()],
            limit: terms.disk as u64,
            used: watch::Sender::new(0),
            due: Mutex::new(Instant::now()),
        }
    }

    pub fn used(&self) -> u64 {
        *self.used.borrow()
    }

    /// Measures, unless that was done a moment ago.
    pub async fn refresh(&self) {
        if *lock(&self.due) <= Instant::now() {
            self.measure().await;
        }
    }

    pub async fn measure(&self) {
        let (folders, started) = (self.folders.clone(), Instant::now());
        let measure = move || {
            let entries = folders.into_iter().flat_map(WalkDir::new).flatten();
            // An empty file is not free either.
            entries
                .flat_map(|it| it.metadata())
                .map(|it| it.blocks().max(1) * BLOCK)
                .sum()
        };
        if let Ok(used) = spawn_blocking(measure).await {
            self.used.send_replace(used);
        }
        *lock(&self.due) = Instant::now() + (started.elapsed() * REST_FACTOR).max(LEAST_REST);
    }

    pub fn check(&self) -> Result<(), String> {
        match self.used() > self.limit {
            true => Err(self.excess()),
            false => Ok(()),
        }
    }

    pub async fn until_full(&self) {
        self.used
            .subscribe()
            .wait_for(|used| *used > self.limit)
            .await
            .ok();
    }

    pub fn excess(&self) -> String {
        let [used, limit] = [self.used(), self.limit].map(|it| Size(it as usize));
        format!(
            "the tenant's files take {used}, and its `disk` is {limit}; remove some, or have the operator raise that"
        )
    }
}
