//! The task that loads a table, and keeps it up to date while its step runs.

use std::{convert::Infallible, sync::Arc, time::Duration};

use tokio::{sync::oneshot, time::Instant};
use weir_core::{ConnectorError, Messages, TableEvent, TableSource, blocking};
use weir_manifest::Size;

use super::{
    budget::{LookupBudget, Share},
    loader::{Loader, Refusal, TableLayout},
    table::{self, Table},
};
use crate::reconnect::Reconnect;

const KEEPS_VALUES: &str = "keeping its last values";

/// How soon a table that every poll refuses is warned about again.
const REPEAT_AFTER: Duration = Duration::from_secs(60);

/// A lookup's table, before its step runs.
pub(super) struct TableFeed {
    /// Such as "the lookup in file `customers.csv`".
    pub name: Arc<str>,
    pub source: Box<dyn TableSource>,
    pub layout: Arc<TableLayout>,
    pub table: Arc<Table>,
}

pub(super) struct Follower {
    feed: TableFeed,
    budget: Arc<LookupBudget>,
    /// The budget's share for the copy that is in use.
    share: Share,
    reconnect: Reconnect,
    /// `None` once the table has been loaded.
    on_loaded: Option<oneshot::Sender<()>>,
    /// The last warning about a refused table, and when it was logged.
    last_refusal: Option<(String, Instant)>,
}

/// Why a reader was given up.
enum Interruption {
    Connector(ConnectorError),
    Refused(Refusal),
}

impl From<ConnectorError> for Interruption {
    fn from(error: ConnectorError) -> Self {
        Self::Connector(error)
    }
}

impl Follower {
    pub fn new(
        feed: TableFeed,
        budget: Arc<LookupBudget>,
        first_connect: Option<Duration>,
        on_loaded: oneshot::Sender<()>,
    ) -> Self {
        Self {
            reconnect: Reconnect::new(feed.name.to_string(), first_connect),
            feed,
            share: Share::new(budget.clone()),
            budget,
            on_loaded: Some(on_loaded),
            last_refusal: None,
        }
    }

    /// Returns only the error that fails the step.
    pub async fn run(mut self) -> Result<Infallible, ConnectorError> {
        use ConnectorError::{LoginRefused, Permanent, Transient};
        loop {
            let result = self.read().await;
            let has_loaded = self.has_loaded();
            let (cause, is_fatal) = match result {
                Ok(()) => {
                    self.feed.source.changed().await;
                    continue;
                }
                Err(Interruption::Connector(error @ (Transient(_) | LoginRefused(_)))) => {
                    let error = match has_loaded {
                        true => error.context(KEEPS_VALUES),
                        false => error,
                    };
                    self.reconnect.connect_failed(error).await?;
                    continue;
                }
                Err(Interruption::Connector(error)) => (error.to_string(), !has_loaded),
                Err(Interruption::Refused(Refusal::BadRow(cause))) => (cause, !has_loaded),
                // A log only grows, so its new keys would be null from now on.
                Err(Interruption::Refused(Refusal::TooLarge(cause))) => {
                    (cause, !has_loaded || self.feed.layout.is_log)
                }
            };
            let name = &self.feed.name;
            if is_fatal {
                return Err(Permanent(cause).context(name));
            }
            let is_repeat =
                |(last, at): &(String, Instant)| *last == cause && at.elapsed() < REPEAT_AFTER;
            if !self.last_refusal.as_ref().is_some_and(is_repeat) {
                tracing::warn!("{name}: {KEEPS_VALUES}: {cause}");
                self.last_refusal = Some((cause, Instant::now()));
            }
            self.feed.source.changed().await;
        }
    }

    fn has_loaded(&self) -> bool {
        self.on_loaded.is_none()
    }

    /// Reads a new copy of the table, puts it in use, and applies changes until the reader ends.
    async fn read(&mut self) -> Result<(), Interruption> {
        let layout = self.feed.layout.clone();
        let fields = layout.decoder.source_fields();
        let mut reader = self.feed.source.open(fields).await?;
        self.reconnect.connected();
        let mut loader = Loader::new(layout.clone());
        // Until this copy is in use, it counts only by what it adds, so a table that fits once
        // can be read again.
        let mut growth = Some(Share::new(self.budget.clone()));
        loop {
            match reader.next().await? {
                TableEvent::Rows(messages) => {
                    let _schemas = layout.decoder.fetch_schemas(&messages.records).await?;
                    loader = self.apply(loader, messages).await?;
                    let counted = match &mut growth {
                        Some(growth) => growth.set(loader.size.saturating_sub(self.share.bytes())),
                        None => self.share.set(loader.size),
                    };
                    counted.map_err(over_budget)?;
                }
                TableEvent::Loaded => {
                    growth = None;
                    self.share.set(loader.size).map_err(over_budget)?;
                    self.put_in_use(&loader)?;
                }
                TableEvent::End => return Ok(()),
            }
            if growth.is_none() {
                self.feed.table.set_sizes(loader.size, loader.longest_row);
            }
        }
    }

    async fn apply(
        &mut self,
        mut loader: Loader,
        messages: Messages,
    ) -> Result<Loader, Interruption> {
        // Growing or compacting a large table takes too long for a thread that serves connections.
        let work = move || Ok((loader.apply(&messages), loader));
        let (defects, loader) = blocking(work).await?;
        if let [first, others @ ..] = &defects.map_err(Interruption::Refused)?[..] {
            let more = match others.len() {
                0 => String::new(),
                count => format!(" (and {count} more)"),
            };
            tracing::warn!("{} has a bad row: {first}{more}", self.feed.name);
        }
        Ok(loader)
    }

    fn put_in_use(&mut self, loader: &Loader) -> Result<(), Interruption> {
        // Later on, refusing a log because of one row would stop all its other changes too.
        if let Some(defect) = loader.keyless_defect().filter(|_| !self.has_loaded()) {
            let cause = format!("{defect}; correct or delete that row");
            return Err(Interruption::Refused(Refusal::BadRow(cause)));
        }
        let TableFeed { name, table, .. } = &self.feed;
        let rows = table::read(&loader.rows).count();
        let previous_rows = table::read(&table.current()).count();
        let was_refused = self.last_refusal.take().is_some();
        table.set_sizes(loader.size, loader.longest_row);
        table.replace(loader.rows.clone());
        if !self.has_loaded() || was_refused || rows != previous_rows {
            let plural = if rows == 1 { "" } else { "s" };
            tracing::info!("{name} has {rows} row{plural}, in {}", Size(loader.size));
        }
        if let Some(on_loaded) = self.on_loaded.take() {
            for field in loader.empty_fields().filter(|_| rows > 0) {
                let field = &field.name;
                tracing::warn!("{name}: no row has a value for `{field}`; check its name");
            }
            on_loaded.send(()).ok();
        }
        self.reconnect.reset_backoff();
        Ok(())
    }
}

fn over_budget(limit: Size) -> Interruption {
    Interruption::Refused(Refusal::TooLarge(format!(
        "the tenant's lookup tables need more than {limit}, which is a quarter of its memory; take \
         fewer rows or fields, or have the operator raise its `memory`"
    )))
}
