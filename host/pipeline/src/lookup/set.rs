//! A step's lookups, and the tasks that follow their tables while it runs.

use std::{sync::Arc, time::Duration};

use futures::future::{FutureExt, join_all};
use tokio::{sync::oneshot, task::JoinSet, time::Instant};
use tracing::Instrument;
use weir_core::records::Field;

use super::{
    budget::LookupBudget,
    follower::{Follower, TableFeed},
    table::Table,
};
use crate::{
    lifecycle::{Event, Lifecycle, Phase},
    stats::Stats,
};

pub struct Lookups {
    /// One for each `[[lookup]]`.
    pub infos: Vec<LookupInfo>,
    /// The caller may replace this before the run, with one that several steps share.
    pub budget: Arc<LookupBudget>,
    pub(super) feeds: Vec<TableFeed>,
}

pub struct LookupInfo {
    /// The description of the table's source.
    pub source: String,
    /// See [`weir_core::TableInfo::refresh`].
    pub refresh: String,
    /// Each of the step's fields with the type in which it is compared, and the table's field.
    pub on: Vec<(Field, String)>,
    pub fields: Vec<Field>,
}

/// Dropping it stops following the tables.
#[must_use]
pub(crate) struct Following {
    _tasks: JoinSet<()>,
    tables: Vec<Arc<Table>>,
}

impl Following {
    /// The most bytes that the lookups can add to one row.
    pub fn max_added_bytes(&self) -> usize {
        self.tables.iter().map(|it| it.longest_row()).sum()
    }
}

impl Lookups {
    /// The fields that the lookups add, in the manifest's order.
    pub fn fields(&self) -> Vec<Field> {
        self.infos.iter().flat_map(|it| it.fields.clone()).collect()
    }

    /// Returns once every table is loaded, or the step is ending. A table that cannot be loaded
    /// fails the step.
    pub(crate) async fn load(
        self,
        lifecycle: &Lifecycle,
        stats: &Stats,
        first_connect: Option<Duration>,
    ) -> Following {
        let (mut tasks, mut loads) = (JoinSet::new(), Vec::new());
        let tables = self.feeds.iter().map(|it| it.table.clone()).collect();
        for feed in self.feeds {
            let (on_loaded, loaded) = oneshot::channel();
            let name = feed.name.clone();
            let wait = stats.stalls.begin(name.clone(), Instant::now());
            let follower = Follower::new(feed, self.budget.clone(), first_connect, on_loaded);
            let lifecycle = lifecycle.clone();
            let work = async move {
                let ended = std::panic::AssertUnwindSafe(follower.run()).catch_unwind();
                lifecycle.send(match ended.await {
                    Ok(Err(error)) => Event::ConnectorFailed(error),
                    Err(_) => Event::Failed(format!("{name} has panicked")),
                });
            };
            tasks.spawn(work.in_current_span());
            loads.push(async move {
                let _wait = wait;
                // A follower that has ended is about to fail the step.
                if loaded.await.is_err() {
                    std::future::pending::<()>().await;
                }
            });
        }
        lifecycle.run_until(Phase::Draining, join_all(loads)).await;
        Following {
            _tasks: tasks,
            tables,
        }
    }
}
