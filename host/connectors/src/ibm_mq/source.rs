//! Gets messages under syncpoint, and commits each batch once it is settled.
//!
//! A commit covers everything that a connection has got, so each in-flight batch has a connection
//! of its own.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use async_trait::async_trait;
use libmqm_sys::{self as mq, MQLONG};
use weir_core::{
    Closed, ConnectorError, Disposition, Identity, Messages, ReadOptions, RowFailure, Source,
    SourceDescriptor, SourceEvent, SourceReader,
    records::{Field, Records},
};

use super::{
    connection::{Connection, Reply},
    fields::{DESCRIPTOR_GROUP, QueueMessage, source_fields, stored_defect},
    mqi::{Reason, Session},
    properties,
    queue_manager::QueueManager,
};
use crate::common::message::Message;

/// How long a get waits for a message. It cannot be interrupted, so a batch may close this late.
const WAIT_MILLIS: MQLONG = 200;

/// A read ends once it has this many bytes.
const READ_BYTES: usize = 1 << 20;

/// These failures of a get leave the message on the queue. Any other may have taken it.
const NOTHING_TAKEN: [Reason; 2] = [
    Reason(mq::MQRC_SYNCPOINT_LIMIT_REACHED),
    Reason(mq::MQRC_TRUNCATED_MSG_FAILED),
];

pub(super) struct IbmMqSource {
    descriptor: SourceDescriptor,
    manager: Arc<QueueManager>,
    /// The queue manager is asked to convert text to UTF-8.
    converts: bool,
}

impl IbmMqSource {
    pub fn new(manager: Arc<QueueManager>, converts: bool) -> Self {
        let group = DESCRIPTOR_GROUP.map(Into::into).into();
        let descriptor = SourceDescriptor {
            description: manager.describe(),
            dead_letter_fields: QueueMessage::fields(),
            native: vec![properties::types_field()],
            groups: vec![("descriptor".to_owned(), group)],
            position_unit: "message",
            identity: Identity::MessageId,
            unsettled_note: "is backed out with its batch, and is got again",
            transactional: true,
            ..source_fields()
        };
        Self {
            descriptor,
            manager,
            converts,
        }
    }

    /// With a `limit`, the reader ends after that many messages, or when the queue is empty.
    pub async fn open(
        &self,
        options: &ReadOptions,
        limit: Option<u64>,
    ) -> Result<Box<dyn SourceReader>, ConnectorError> {
        let connection = self.manager.connect(mq::MQOO_INPUT_SHARED).await?;
        let get_options = mq::MQGMO_SYNCPOINT
            | mq::MQGMO_WAIT
            | mq::MQGMO_COMPLETE_MSG
            | mq::MQGMO_FAIL_IF_QUIESCING
            | mq::MQGMO_PROPERTIES_FORCE_MQRFH2
            | if self.converts { mq::MQGMO_CONVERT } else { 0 };
        Ok(Box::new(QueueReader {
            manager: self.manager.clone(),
            get_options,
            fields: options.fields.clone().into(),
            units: VecDeque::new(),
            idle: vec![connection],
            may_connect: true,
            fetch: None,
            deferred_error: None,
            count: 0,
            limit,
        }))
    }
}

#[async_trait]
impl Source for IbmMqSource {
    fn descriptor(&self) -> &SourceDescriptor {
        &self.descriptor
    }

    async fn connect(
        &mut self,
        options: &ReadOptions,
    ) -> Result<Box<dyn SourceReader>, ConnectorError> {
        self.open(options, None).await
    }

    fn restore_fields(&self, stored: &Records, fields: &[Field]) -> (Records, Vec<RowFailure>) {
        let defects = (0..stored.rows()).filter_map(|row| {
            let defect = stored_defect(stored, row, fields, self.converts)?;
            Some(RowFailure::new(row, defect))
        });
        (self.descriptor.pick(stored, fields), defects.collect())
    }
}

struct QueueReader {
    manager: Arc<QueueManager>,
    get_options: MQLONG,
    fields: Arc<[Field]>,
    /// Oldest first. Only the last may be open.
    units: VecDeque<UnitOfWork>,
    /// Connections that have no unit of work.
    idle: Vec<Connection>,
    /// False once the queue manager has refused an additional connection.
    may_connect: bool,
    /// The fetch in progress on the open unit. It is kept here to survive a cancelled `read`.
    fetch: Option<Reply<Fetched>>,
    /// Reported after the messages that came before it.
    deferred_error: Option<ConnectorError>,
    /// How many messages have been read.
    count: u64,
    /// The `count` at which a redrive ends.
    limit: Option<u64>,
}

struct UnitOfWork {
    connection: Connection,
    unsettled: usize,
    /// Its batch has not ended, so it may get more messages.
    is_open: bool,
}

/// The messages of one fetch, and the failure that ended it, if any.
type Fetched = (Vec<QueueMessage>, Option<Reason>);

/// Gets at most one message for each of `numbers`. It waits only for the first.
fn fetch(
    session: &mut Session,
    options: MQLONG,
    max_size: usize,
    numbers: Range<u64>,
    fields: &[Field],
) -> Fetched {
    let (mut messages, mut bytes) = (Vec::new(), 0);
    for number in numbers {
        let wait = if messages.is_empty() { WAIT_MILLIS } else { 0 };
        match session.get(options, wait, max_size) {
            Ok(raw) => {
                bytes += raw.data.len();
                messages.push(QueueMessage::new(raw, number, fields));
            }
            Err(Reason(mq::MQRC_NO_MSG_AVAILABLE)) => break,
            Err(reason) => return (messages, Some(reason)),
        }
        if bytes >= READ_BYTES {
            break;
        }
    }
    (messages, None)
}

impl QueueReader {
    /// Returns false if it must wait for a commit to free a connection.
    fn start_fetch(&mut self, max: usize) -> bool {
        if !self.units.back().is_some_and(|it| it.is_open) {
            let connection = match self.idle.pop() {
                Some(connection) => connection,
                None if self.may_connect => self.manager.start_connecting(mq::MQOO_INPUT_SHARED),
                None => return false,
            };
            self.units.push_back(UnitOfWork {
                connection,
                unsettled: 0,
                is_open: true,
            });
        }
        let (options, max_size) = (self.get_options, self.manager.config.max_message_size.0);
        let last = (self.count + max as u64).min(self.limit.unwrap_or(u64::MAX));
        let numbers = self.count + 1..last + 1;
        let fields = self.fields.clone();
        let work = move |it: &mut Session| Ok(fetch(it, options, max_size, numbers, &fields));
        self.fetch = self.units.back().map(|it| it.connection.run(work));
        true
    }

    /// Returns the messages of the fetch in progress, if there are any. It is cancel-safe.
    async fn finish_fetch(&mut self) -> Result<Option<Messages>, ConnectorError> {
        let Some(fetch) = &mut self.fetch else {
            return Ok(None);
        };
        let fetched = fetch.await;
        self.fetch = None;
        let is_unused = self.units.back().is_some_and(|it| it.unsettled == 0);
        let (messages, failure) = match fetched {
            Ok(fetched) => fetched,
            // A channel may allow only a few connections. An error would drop those that work, and
            // their batches would be repeated for ever.
            Err(refusal) if is_unused && self.units.len() + self.idle.len() > 1 => {
                self.units.pop_back();
                self.may_connect = false;
                tracing::warn!("no further connection ({refusal}); holding fewer batches at once");
                return Ok(None);
            }
            Err(error) => return Err(error),
        };
        if messages.is_empty() && failure.is_none() {
            // In a redrive, another consumer has taken the remaining dead letters.
            self.limit = self.limit.and(Some(self.count));
        }
        self.deferred_error = failure.map(|it| self.manager.error(it));
        self.count += messages.len() as u64;
        // A failed get may have taken a message. Counting it keeps the unit from being committed,
        // since the step never sees or settles that message.
        let unseen = usize::from(failure.is_some_and(|it| !NOTHING_TAKEN.contains(&it)));
        let unit = self.units.back_mut().expect("a fetch has a unit of work");
        unit.unsettled += messages.len() + unseen;
        Ok((!messages.is_empty()).then(|| QueueMessage::columns(&messages, &self.fields)))
    }

    async fn commit_settled(&mut self) -> Result<(), ConnectorError> {
        let is_fetching = self.fetch.is_some();
        let is_settled = |it: &mut UnitOfWork| it.unsettled == 0 && !(it.is_open && is_fetching);
        while let Some(UnitOfWork { connection, .. }) = self.units.pop_front_if(is_settled) {
            connection.run(self.manager.job(Session::commit)).await?;
            self.idle.push(connection);
        }
        Ok(())
    }
}

#[async_trait]
impl SourceReader for QueueReader {
    async fn read(&mut self, max: usize) -> Result<SourceEvent, ConnectorError> {
        loop {
            self.deferred_error.take().map_or(Ok(()), Err)?;
            if self.limit == Some(self.count) {
                return Ok(SourceEvent::End);
            }
            if self.fetch.is_none() && !self.start_fetch(max) {
                // The pipeline cancels this read to settle a batch, which frees a connection.
                return std::future::pending().await;
            }
            if let Some(messages) = self.finish_fetch().await? {
                return Ok(SourceEvent::Messages(messages));
            }
        }
    }

    async fn end_transaction(&mut self) -> Result<Option<Messages>, ConnectorError> {
        let last = self.finish_fetch().await?;
        self.units.iter_mut().for_each(|it| it.is_open = false);
        self.commit_settled().await.map(|()| last)
    }

    async fn settle(&mut self, mut count: usize, _: Disposition) -> Result<(), ConnectorError> {
        for unit in &mut self.units {
            let settled = count.min(unit.unsettled);
            unit.unsettled -= settled;
            count -= settled;
        }
        self.commit_settled().await
    }

    async fn close(self: Box<Self>) -> Result<Closed, ConnectorError> {
        let busy = self.units.into_iter().map(|it| it.connection);
        futures::future::join_all(busy.chain(self.idle).map(Connection::close)).await;
        Ok(Closed::Clean)
    }
}
