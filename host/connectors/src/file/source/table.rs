//! A file as the table of a lookup. It is read again whenever it changes or is replaced.

use std::{fs::File, os::unix::fs::MetadataExt, path::PathBuf, sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use weir_core::{
    ConnectorError, Folder, OpenOptions, SourceDescriptor, TableEvent, TableInfo, TableReader,
    TableSource, blocking, records::Field,
};
use weir_formats::framing::{InputEnd, MessageReader, unreadable};
use weir_manifest::{Key, Problem};

use super::{
    build,
    config::FileSourceConfig,
    content::Content,
    format::{ReadFormat, refuse_keys},
    parquet,
};
use crate::{
    common::BuildContext,
    file::{file_io::age, location::Location},
};

const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// A file is read once it has stayed the same for this long, since its writer may not be done before.
const QUIET_PERIOD: Duration = Duration::from_millis(500);

const EMPTY: &str = "it is empty, as after a failed export; a table without rows needs its CSV \
                     header, or in other formats a blank line";

/// The device, inode, length and time of the last change, which no program can set back.
type Stamp = (u64, u64, u64, (i64, i64));

struct FileTable {
    descriptor: SourceDescriptor,
    format: ReadFormat,
    folder: Folder,
    path: PathBuf,
    /// Of the file that was last opened. `None` if there was none.
    opened: Option<Stamp>,
}

pub(super) fn build(
    config: &FileSourceConfig,
    key: &Key,
    context: BuildContext<'_>,
) -> Result<Box<dyn TableSource>, Problem> {
    refuse_keys(
        &config.polling_keys(),
        key,
        "a lookup reads its file again whenever that changes",
    )?;
    if Location::new(&config.path, key, context)?.is_pipe(key)? {
        let problem = "a lookup cannot read a pipe, which gives its data only once";
        return Err(key.join("path").problem(problem).fix("name a regular file"));
    }
    let source = build::plan(config, key, context)?;
    Ok(Box::new(FileTable {
        descriptor: source.descriptor,
        format: source.format,
        folder: context.folder.clone(),
        path: config.path.clone(),
        opened: None,
    }))
}

/// `None` for anything but a regular file.
fn stamp(file: &File) -> Option<Stamp> {
    let it = file.metadata().ok().filter(|it| it.is_file())?;
    Some((it.dev(), it.ino(), it.len(), (it.ctime(), it.ctime_nsec())))
}

impl FileTable {
    /// Opening the file, unlike asking for its metadata, gets past a network file system's cache.
    async fn open_file(&self) -> Result<(File, Stamp), ConnectorError> {
        let (folder, path) = (self.folder.clone(), self.path.clone());
        blocking(move || {
            let file = folder.nonblocking(&path, OpenOptions::new().read(true));
            let file = file.map_err(unreadable)?;
            let stamp = stamp(&file).ok_or("it is no longer a regular file")?;
            Ok((file, stamp))
        })
        .await
    }

    async fn open_when_quiet(&self) -> Result<(File, Stamp), ConnectorError> {
        let mut previous = None;
        loop {
            let (file, stamp) = self.open_file().await?;
            let wait = QUIET_PERIOD.saturating_sub(age(&file).unwrap_or_default());
            // A file with a time in the future is quiet if it is the same after the wait.
            if wait.is_zero() || previous.replace(stamp) == Some(stamp) {
                return Ok((file, stamp));
            }
            sleep(wait).await;
        }
    }
}

#[async_trait]
impl TableSource for FileTable {
    fn descriptor(&self) -> &SourceDescriptor {
        &self.descriptor
    }

    fn info(&self) -> TableInfo {
        TableInfo {
            refresh: "read again whenever the file changes".to_owned(),
            is_log: false,
            compaction: None,
        }
    }

    async fn open(&mut self, fields: &[Field]) -> Result<Box<dyn TableReader>, ConnectorError> {
        self.opened = None;
        let (file, stamp) = self.open_when_quiet().await?;
        self.opened = Some(stamp);
        let (file, format) = (Arc::new(file), self.format.clone());
        let (opened, path, wanted) = (file.clone(), self.path.clone(), fields.to_vec());
        let open = move || -> Result<Box<dyn MessageReader>, String> {
            if format.parquet.is_some() {
                return Ok(Box::new(parquet::Rows::open(
                    &opened, &path, "", &format, &wanted, 0,
                )?));
            }
            let content = Content::new(opened, &format, &CancellationToken::new());
            let content = content.map_err(unreadable)?;
            let is_empty = content.bytes(0, 1).map_err(unreadable)?.is_empty();
            let bytes = content.range(0, u64::MAX, InputEnd::Complete);
            format
                .open(bytes.map_err(unreadable)?)?
                .filter(|_| !is_empty)
                .ok_or(EMPTY.to_owned())
        };
        let reader = blocking(open).await?;
        Ok(Box::new(FileRows {
            reader: Some(reader),
            fields: fields.into(),
            file,
            stamp,
        }))
    }

    async fn changed(&mut self) {
        while self.open_file().await.ok().map(|(_, stamp)| stamp) == self.opened {
            sleep(CHECK_INTERVAL).await;
        }
    }
}

struct FileRows {
    /// `None` after the last row.
    reader: Option<Box<dyn MessageReader>>,
    fields: Arc<[Field]>,
    file: Arc<File>,
    stamp: Stamp,
}

#[async_trait]
impl TableReader for FileRows {
    async fn next(&mut self) -> Result<TableEvent, ConnectorError> {
        let Some(mut reader) = self.reader.take() else {
            return Ok(TableEvent::End);
        };
        let (fields, file) = (self.fields.clone(), self.file.clone());
        let read = move || Ok((reader.next(&fields), stamp(&file), reader));
        let (messages, stamp, reader) = blocking(read).await?;
        // The rows could be of two versions, or end where the writer has got to.
        if stamp != Some(self.stamp) {
            let cause = "it changed while it was being read".to_owned();
            return Err(ConnectorError::Transient(cause));
        }
        let Some(messages) = messages.map_err(ConnectorError::Permanent)? else {
            return Ok(TableEvent::Loaded);
        };
        self.reader = Some(reader);
        Ok(TableEvent::Rows(messages))
    }
}
