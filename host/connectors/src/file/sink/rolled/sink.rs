//! The sink of rolled files. A record is delivered once it is synced to the spool.

use std::{
    io,
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use tokio::time::Instant;
use weir_core::{ConnectorError, Sink, SinkWriter, WriteOutcome, lock, records::Records};

use super::{
    RolledFiles,
    spool::{Spool, finish},
};
use crate::file::sink::writer::blocking_io;

/// A clone serves as the writer.
#[derive(Clone)]
pub(in crate::file::sink) struct RolledSink {
    pub files: Arc<RolledFiles>,
    spool: Arc<Mutex<Option<Spool>>>,
    /// A copy of the spool's, since a blocking thread may hold its lock.
    due: Option<Instant>,
}

impl RolledSink {
    pub fn new(files: RolledFiles) -> Self {
        Self {
            files: Arc::new(files),
            spool: Arc::default(),
            due: None,
        }
    }

    async fn with_spool<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&Arc<RolledFiles>, &mut Option<Spool>) -> io::Result<T> + Send + 'static,
    ) -> Result<T, ConnectorError> {
        let (files, spool, done);
        (files, spool) = (self.files.clone(), self.spool.clone());
        (done, self.due) = blocking_io(move || {
            let mut spool = lock(&spool);
            Ok((work(&files, &mut spool)?, spool.as_ref().map(|it| it.due)))
        })
        .await?;
        Ok(done)
    }
}

#[async_trait]
impl Sink for RolledSink {
    fn description(&self) -> String {
        self.files.description.clone()
    }

    async fn connect(&mut self) -> Result<Box<dyn SinkWriter>, ConnectorError> {
        self.roll().await?;
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl SinkWriter for RolledSink {
    async fn write(&mut self, records: &Records) -> Result<WriteOutcome, ConnectorError> {
        let records = records.clone();
        let writing = self.with_spool(move |files, spool| {
            let (chunks, refused) = files.encode(&records)?;
            if spool.as_ref().is_some_and(|it| !it.has_room_for(&chunks)) {
                finish(spool)?;
            }
            if !chunks.is_empty() {
                (spool.get_or_insert_with(|| Spool::new(files, false))).append(chunks)?;
            }
            Ok(refused.into())
        });
        writing.await
    }

    fn roll_at(&self) -> Option<Instant> {
        self.due
    }

    async fn roll(&mut self) -> Result<(), ConnectorError> {
        let rolling = self.with_spool(|files, spool| {
            finish(spool)?;
            // The step may have delivered exactly once before, and now goes on from an earlier checkpoint.
            files.root.finish_leftovers(Some(&files.step_tag)).map(drop)
        });
        rolling.await
    }
}
