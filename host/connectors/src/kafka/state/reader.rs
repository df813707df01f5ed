//! The pipeline's side of a source that keeps state.

use std::{
    sync::{Arc, mpsc::Receiver},
    time::Duration,
};

use async_trait::async_trait;
use tokio::time::timeout;
use tokio_util::sync::DropGuard;
use weir_core::{
    Changelog, Closed, ConnectorError, Disposition, PartitionStatus, Positions, ReadOptions,
    SourceBacklog, SourceEvent, SourceReader,
};

use super::{
    connection::{Connection, TopicChangelog},
    fetcher,
    ownership::Phase,
    settings::StatefulGroup,
};
use crate::kafka::{
    client::threads::{closed, run_blocking},
    consumer::{GroupReader, JOIN_TIMEOUT, JOIN_WARNING_INTERVAL, LEAVE_TIMEOUT},
    start::Start,
};

/// A partition's end counts for this long after it was asked for.
const MAX_END_AGE: Duration = Duration::from_secs(2);

pub(crate) struct StateReader {
    connection: Arc<Connection>,
    messages: GroupReader,
    /// Disconnected once the member has left its group.
    leaving: Receiver<()>,
    _leave_on_drop: DropGuard,
}

impl StateReader {
    /// Connects, and waits until the member has joined the group.
    pub async fn connect(
        settings: &mut StatefulGroup,
        options: &ReadOptions,
    ) -> Result<Self, ConnectorError> {
        let (copy, transactions) = (settings.clone(), options.transactions.clone());
        let opened =
            run_blocking(move |stop| Connection::open(copy, None, transactions, |_| Ok(()), stop));
        let connection = Arc::new(opened.await?.ok_or_else(closed)?);
        // From now on, a partition without an offset is newer than the step, so it is read whole.
        settings.group.start = Start::Earliest;
        let shared = connection.clone();
        let mut reader = Self {
            messages: GroupReader::connect(options, move |link| fetcher::run(&shared, link))
                .await?,
            _leave_on_drop: connection.ownership.closed.clone().drop_guard(),
            leaving: connection.join()?,
            connection,
        };
        let (group, mut waited) = (&settings.group, Duration::ZERO);
        while group.is_classic || waited < JOIN_TIMEOUT {
            if let Ok(joined) = timeout(JOIN_WARNING_INTERVAL, reader.joined()).await {
                return joined.map(|()| reader);
            }
            waited += JOIN_WARNING_INTERVAL;
            let name = &group.name;
            tracing::warn!("the source: still waiting for group `{name}` to rebalance");
        }
        Ok(reader)
    }

    async fn joined(&mut self) -> Result<(), ConnectorError> {
        let ownership = &self.connection.ownership;
        while !ownership.state().has_joined {
            ownership.check()?;
            tokio::select! {
                () = ownership.changed.notified() => {}
                // The fetcher has no partition yet, but it is what notices an outage.
                read = self.messages.read(1) => drop(read?),
            }
        }
        Ok(())
    }
}

impl Connection {
    fn next_event(&self) -> Result<Option<SourceEvent>, ConnectorError> {
        let mut owned = self.ownership.state();
        owned.check()?;
        let event = owned.next_event();
        if let (Some(SourceEvent::Releasing(shards)), Some(fetcher)) = (&event, self.fetcher.get())
        {
            let mut state = fetcher.state();
            for it in (owned.partitions.iter()).filter(|it| shards.contains(&it.shard)) {
                if let Some(assigned) = it.assignment.and_then(|id| state.assigned.get_mut(&id)) {
                    assigned.is_revoking = true;
                }
            }
        }
        Ok(event)
    }

    fn partitions(&self) -> Vec<PartitionStatus> {
        let Some(fetcher) = self.fetcher.get() else {
            return Vec::new();
        };
        let (owned, state) = (self.ownership.state(), fetcher.state());
        let is_sound = owned.check().is_ok();
        let status = owned.owned_partitions().map(|it| {
            let assigned = it.assignment.and_then(|id| state.assigned.get(&id));
            let end = it.end.filter(|(_, asked)| asked.elapsed() < MAX_END_AGE);
            let is_at_end = assigned.zip(end).is_some_and(|(it, (end, _))| {
                it.offsets.polled_offset() >= Some(end) && !it.has_unread() && !it.is_revoking
            });
            PartitionStatus {
                name: it.name.clone(),
                shard: it.shard,
                is_caught_up: is_sound && is_at_end,
            }
        });
        status.collect()
    }
}

#[async_trait]
impl SourceBacklog for Connection {
    async fn lag(&self) -> Option<u64> {
        self.fetcher.get()?.state().lag
    }

    /// A host that stands by has no way to tell.
    fn is_caught_up(&self) -> bool {
        let is_reading = {
            let shards = &self.ownership.state().shards;
            !shards.is_empty() && shards.values().all(|it| it.phase == Phase::Reading)
        };
        is_reading && self.partitions().iter().all(|it| it.is_caught_up)
    }
}

#[async_trait]
impl SourceReader for StateReader {
    async fn read(&mut self, max: usize) -> Result<SourceEvent, ConnectorError> {
        loop {
            if let Some(event) = self.connection.next_event()? {
                return Ok(event);
            }
            tokio::select! {
                biased;
                () = self.connection.ownership.changed.notified() => {}
                event = self.messages.read(max) => return event,
            }
        }
    }

    async fn settle(&mut self, count: usize, how: Disposition) -> Result<(), ConnectorError> {
        self.messages.settle(count, how).await
    }

    async fn close(self: Box<Self>) -> Result<Closed, ConnectorError> {
        let Self {
            connection,
            messages,
            leaving,
            ..
        } = *self;
        connection.ownership.closed.cancel();
        let left = run_blocking(move |_| Ok(leaving.recv_timeout(LEAVE_TIMEOUT)));
        tokio::join!(Box::new(messages).close(), left).0
    }

    fn backlog(&self) -> Option<Arc<dyn SourceBacklog>> {
        Some(self.connection.clone())
    }

    fn changelog(&self) -> Option<Arc<dyn Changelog>> {
        Some(Arc::new(TopicChangelog(self.connection.clone())))
    }

    fn positions(&self, _: usize) -> Result<Positions, ConnectorError> {
        self.connection.positions()
    }

    fn partitions(&self) -> Vec<PartitionStatus> {
        self.connection.partitions()
    }

    fn hold_back(&self, partitions: &[Arc<str>]) {
        if let Some(fetcher) = self.connection.fetcher.get() {
            fetcher.state().hold_back(partitions);
        }
    }
}
