//! Puts records on a queue. A record is delivered once its put is committed.

use std::sync::Arc;

use async_trait::async_trait;
use libmqm_sys::{self as mq, MQLONG};
use weir_core::{
    Backpressure, ConnectorError, Deferred, RowFailure, Sink, SinkWriter, WriteOutcome,
    records::{Field, Records},
};

use super::{
    connection::Connection,
    encode::MessageEncoder,
    mqi::{Reason, Session},
    queue_manager::QueueManager,
};
use crate::common::outgoing::unsendable;

/// `MQPMO_SYNC_RESPONSE` overrides a queue whose default is not to report a failed put.
const PUT_OPTIONS: MQLONG = mq::MQPMO_SYNCPOINT
    | mq::MQPMO_SYNC_RESPONSE
    | mq::MQPMO_NEW_MSG_ID
    | mq::MQPMO_FAIL_IF_QUIESCING;

/// The size of a unit of work. It is well below a queue manager's usual limits on uncommitted
/// messages and on log space.
const UNIT_MESSAGES: usize = 1000;
const UNIT_BYTES: usize = 4 << 20;

/// The reasons for a message that exceeds a size limit.
const TOO_LARGE: [MQLONG; 4] = [
    mq::MQRC_MSG_TOO_BIG_FOR_Q,
    mq::MQRC_MSG_TOO_BIG_FOR_Q_MGR,
    mq::MQRC_MSG_TOO_BIG_FOR_CHANNEL,
    mq::MQRC_DATA_LENGTH_ERROR,
];

/// The reasons for a message whose headers do not match its format, or whose properties are invalid.
const MALFORMED: [MQLONG; 27] = [
    mq::MQRC_CFBF_ERROR,
    mq::MQRC_CFBS_ERROR,
    mq::MQRC_CFGR_ERROR,
    mq::MQRC_CFH_ERROR,
    mq::MQRC_CFIF_ERROR,
    mq::MQRC_CFIL_ERROR,
    mq::MQRC_CFIN_ERROR,
    mq::MQRC_CFSF_ERROR,
    mq::MQRC_CFSL_ERROR,
    mq::MQRC_CFST_ERROR,
    mq::MQRC_DH_ERROR,
    mq::MQRC_DLH_ERROR,
    mq::MQRC_EPH_ERROR,
    mq::MQRC_HEADER_ERROR,
    mq::MQRC_IIH_ERROR,
    mq::MQRC_MDE_ERROR,
    mq::MQRC_PCF_ERROR,
    mq::MQRC_PROPERTIES_TOO_BIG,
    mq::MQRC_PROPERTY_NAME_ERROR,
    mq::MQRC_RFH_ERROR,
    mq::MQRC_RFH_FORMAT_ERROR,
    mq::MQRC_RFH_RESTRICTED_FORMAT_ERR,
    mq::MQRC_RMH_ERROR,
    mq::MQRC_TMC_ERROR,
    mq::MQRC_TM_ERROR,
    mq::MQRC_WIH_ERROR,
    mq::MQRC_XQH_ERROR,
];

pub(super) struct IbmMqSink {
    manager: Arc<QueueManager>,
    encoder: Arc<MessageEncoder>,
}

impl IbmMqSink {
    pub fn new(manager: Arc<QueueManager>, encoder: MessageEncoder) -> Self {
        let encoder = Arc::new(encoder);
        Self { manager, encoder }
    }
}

#[async_trait]
impl Sink for IbmMqSink {
    fn description(&self) -> String {
        self.manager.describe()
    }

    fn native_fields(&self) -> Vec<Field> {
        self.encoder.native_fields()
    }

    async fn connect(&mut self) -> Result<Box<dyn SinkWriter>, ConnectorError> {
        self.encoder.body.prepare().await?;
        let connection = self.manager.connect(mq::MQOO_OUTPUT).await?;
        Ok(Box::new(QueueWriter {
            manager: self.manager.clone(),
            encoder: self.encoder.clone(),
            connection,
        }))
    }
}

struct QueueWriter {
    manager: Arc<QueueManager>,
    encoder: Arc<MessageEncoder>,
    connection: Connection,
}

#[async_trait]
impl SinkWriter for QueueWriter {
    async fn write(&mut self, records: &Records) -> Result<WriteOutcome, ConnectorError> {
        let (mut start, mut outcome) = (0, WriteOutcome::default());
        while start < records.rows() {
            let (encoder, all) = (self.encoder.clone(), records.clone());
            let job = self
                .manager
                .job(move |it| put_unit(it, &encoder, &all, start));
            let (next, refused) = self.connection.run(job).await?;
            if next == start {
                outcome.deferred = Some(Deferred {
                    rows: (start..records.rows()).collect(),
                    cause: Backpressure::QueueFull,
                });
                break;
            }
            outcome.refused.extend(refused);
            start = next;
        }
        Ok(outcome)
    }

    async fn close(self: Box<Self>) {
        self.connection.close().await;
    }
}

/// Puts and commits one unit of work, from row `start` on. Returns the next row to put, which is
/// `start` if the queue is full, and the rows that were refused.
fn put_unit(
    session: &mut Session,
    encoder: &MessageEncoder,
    records: &Records,
    start: usize,
) -> Result<(usize, Vec<RowFailure>), Reason> {
    let (mut row, mut bytes, mut refused) = (start, 0, Vec::new());
    while row < records.rows().min(start + UNIT_MESSAGES) && bytes < UNIT_BYTES {
        let put = encoder.encode(records, row).map(|(descriptor, data)| {
            bytes += data.len();
            session.put(descriptor, PUT_OPTIONS, &data)
        });
        let mut refuse = |cause: &str| refused.push(unsendable(row, cause));
        match put {
            Ok(Ok(())) => {}
            // Commit the earlier puts, or consumers could not see them and make room.
            Ok(Err(Reason(mq::MQRC_Q_FULL | mq::MQRC_SYNCPOINT_LIMIT_REACHED))) => break,
            Ok(Err(Reason(reason))) if TOO_LARGE.contains(&reason) => {
                refuse("it is larger than the queue or the channel allows");
            }
            Ok(Err(Reason(reason))) if MALFORMED.contains(&reason) => {
                refuse("its `headers` or its `message_format` are not valid");
            }
            Ok(Err(reason)) => return Err(reason),
            Err(cause) => refuse(&cause),
        }
        row += 1;
    }
    session.commit()?;
    Ok((row, refused))
}
