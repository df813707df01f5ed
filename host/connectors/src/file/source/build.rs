//! The file source. It reads its input once, unless a transaction is rolled back.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use async_trait::async_trait;
use weir_core::{
    ConnectorError, ReadOptions, RowFailure, Source, SourceDescriptor, SourceReader,
    records::{Field, Records},
};
use weir_formats::{
    Charset,
    framing::{ByteSource, LINE_NUMBER, unreadable},
};
use weir_manifest::{Key, Problem};

use super::{
    config::{FileSourceConfig, FileSourceFormat as Format},
    fields,
    format::ReadFormat,
    pipe::{MessageQuota, Pipe},
    reader::{Opener, ThreadReader},
    regular_file::RegularFile,
    resume::ResumableFile,
};
use crate::{
    common::BuildContext,
    file::location::{Location, is_standard},
};

struct FileSource {
    descriptor: SourceDescriptor,
    format: ReadFormat,
    location: Location,
    path: PathBuf,
    /// `None` once it has connected.
    opener: Option<Opener>,
    /// Only for a pipe.
    quota: Option<MessageQuota>,
    /// Only for a regular file with a checkpoint.
    resumable: Option<ResumableFile>,
}

pub(super) fn build(
    config: &FileSourceConfig,
    key: &Key,
    context: BuildContext<'_>,
) -> Result<Box<dyn Source>, Problem> {
    let location = Location::new(&config.path, key, context)?;
    // A file that will not be read need not exist, so it is planned like a pipe.
    let is_pipe = !context.will_read_source || location.is_pipe(key)?;
    let format = ReadFormat::plan(config, key, context)?;
    let description = location.describe("input");
    let unusable = |cause: String| key.join("path").problem(format!("{description}: {cause}"));

    let resumable = (context.has_checkpoint && !is_pipe)
        .then(|| location.open_to_read())
        .transpose()
        .map_err(|error| unusable(unreadable(error)))?
        .map(|file| ResumableFile::new(&config.path, format.clone(), file));
    let limit = context.manifest.stop.messages.nonzero();
    let limit = limit.filter(|_| config.format != Format::Whole && context.will_read_source);
    let quota = is_pipe.then(|| MessageQuota::new(limit));
    let (tracked, pipe_quota) = (resumable.as_ref().map(ResumableFile::bytes), quota.clone());
    let opened = location.clone();
    let open_bytes = move || -> Result<Box<dyn ByteSource>, String> {
        let file = || opened.open_to_read().map_err(unreadable);
        Ok(match (tracked, pipe_quota) {
            (Some(tracked), _) => Box::new(tracked),
            (None, Some(quota)) => Box::new(Pipe::new(file()?, quota)),
            (None, None) => Box::new(RegularFile::new(file()?.into(), None)),
        })
    };

    let (descriptor, opener): (_, Opener) = if needs_header(config, is_pipe, context) {
        if is_standard(&config.path) && io::stdin().is_terminal() {
            return Err(key
                .join("path")
                .problem("the columns are not known until the header is read")
                .fix("pipe the CSV in, or name its columns in `[fields]`"));
        }
        let reader = open_bytes().and_then(|it| format.clone().open_csv(it));
        let reader = reader.map_err(unusable)?;
        let descriptor = fields::descriptor(&format, reader.as_ref().map(|it| it.header()));
        let opener = move || Ok(reader.map(|it| Box::new(it) as _));
        (descriptor, Box::new(opener))
    } else {
        let (descriptor, format) = (fields::descriptor(&format, None), format.clone());
        (descriptor, Box::new(move || format.open(open_bytes()?)))
    };
    let descriptor = SourceDescriptor {
        description,
        unsettled_note: match (is_pipe, context.has_checkpoint) {
            (true, _) => "is lost, because a pipe cannot take it back",
            (false, true) => "stays beyond the checkpoint, and is read again",
            (false, false) => "stays in the file, which every run reads from its start",
        },
        volatile: is_pipe,
        stores_position: !is_pipe,
        // What a step holds of a pipe is lost if it fails.
        prefetch_can_grow: !is_pipe,
        ..descriptor
    };
    Ok(Box::new(FileSource {
        descriptor,
        format,
        location,
        path: config.path.clone(),
        opener: Some(opener),
        quota,
        resumable,
    }))
}

/// Whether planning must read a CSV header. A pipe may still be empty, so its columns are taken
/// from `[fields]` or the child's declaration if possible.
fn needs_header(config: &FileSourceConfig, is_pipe: bool, context: BuildContext<'_>) -> bool {
    config.format == Format::Csv && !(is_pipe && columns_are_known(config, context))
}

fn columns_are_known(config: &FileSourceConfig, context: BuildContext<'_>) -> bool {
    let manifest = context.manifest;
    if manifest.decode.is_some() {
        // Only the header can tell a column from a member of the decoded column.
        return false;
    }
    // A file that is not read is planned like a pipe, but a test case may give all its columns.
    let may_block = is_standard(&config.path) || context.will_read_source;
    // Only the header tells whether `line_number` is a column.
    let is_enough = |declared: &[Field]| declared.iter().all(|it| it.name != LINE_NUMBER);
    !manifest.fields.is_empty() || (may_block && context.declared.is_some_and(is_enough))
}

impl FileSource {
    fn open_again(&mut self) -> Result<(), ConnectorError> {
        let file = self.location.open_to_read();
        let file = file.map_err(|it| ConnectorError::Permanent(unreadable(it)))?;
        let resumable = ResumableFile::new(&self.path, self.format.clone(), file);
        let (format, bytes) = (self.format.clone(), resumable.bytes());
        self.opener = Some(Box::new(move || format.open(Box::new(bytes))));
        self.resumable = Some(resumable);
        Ok(())
    }
}

#[async_trait]
impl Source for FileSource {
    fn descriptor(&self) -> &SourceDescriptor {
        &self.descriptor
    }

    async fn connect(
        &mut self,
        options: &ReadOptions,
    ) -> Result<Box<dyn SourceReader>, ConnectorError> {
        if self.opener.is_none() && options.transactions.is_some() {
            self.open_again()?;
        }
        let spent = || ConnectorError::Permanent("it can be read only once in a run".to_owned());
        let opener = self.opener.take().ok_or_else(spent)?;
        let reader = ThreadReader::new(opener, options, &self.descriptor, self.quota.clone());
        Ok(match self.resumable.take() {
            Some(file) => Box::new(file.resume(reader, options).await?),
            None => Box::new(reader),
        })
    }

    fn restore_fields(&self, stored: &Records, fields: &[Field]) -> (Records, Vec<RowFailure>) {
        let charset = self.format.charset.unwrap_or(Charset::UTF_8);
        match self.format.kind {
            Format::Csv => fields::restore_rows(&self.descriptor, stored, fields),
            _ => fields::restore_bodies(&self.descriptor, stored, fields, charset),
        }
    }
}
