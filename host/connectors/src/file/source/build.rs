//! Builds the file source: a pipe that is read once, or regular files that are polled.

use std::{
    collections::HashSet,
    io::{self, IsTerminal},
    path::Path,
};

use async_trait::async_trait;
use jiff::tz::TimeZone;
use tokio_util::sync::CancellationToken;
use weir_core::{
    ConnectorError, ReadOptions, RowFailure, Source, SourceDescriptor, SourceReader,
    records::{Field, Records},
};
use weir_formats::{
    Charset,
    csv::Header,
    framing::{ByteSource, InputEnd, LINE_NUMBER, unreadable},
};
use weir_manifest::{Key, Problem};

use super::{
    config::{FileSourceConfig, FileSourceFormat as Format},
    content::Content,
    fields,
    files::Files,
    format::{ReadFormat, refuse_keys},
    parquet,
    pattern::Pattern,
    pipe::{MessageQuota, Pipe},
    poller::PolledFiles,
    reader::{Opener, ThreadReader},
};
use crate::{
    common::{
        BuildContext,
        poll::{PollingSource, Schedule, identity_since, parse_since},
    },
    file::location::{Location, existing, is_standard},
};

pub(super) struct FileSource {
    pub descriptor: SourceDescriptor,
    pub format: ReadFormat,
    input: Input,
}

enum Input {
    /// The opener is `None` once it has connected.
    Pipe(Option<Opener>, MessageQuota),
    Files(Box<PollingSource<PolledFiles>>),
}

pub(super) fn build(
    config: &FileSourceConfig,
    key: &Key,
    context: BuildContext<'_>,
) -> Result<Box<dyn Source>, Problem> {
    Ok(Box::new(plan(config, key, context)?))
}

pub(super) fn plan(
    config: &FileSourceConfig,
    key: &Key,
    context: BuildContext<'_>,
) -> Result<FileSource, Problem> {
    let location = Location::new(&config.path, key, context)?;
    let is_pipe = |it: weir_core::Metadata| !it.is_file() && !it.is_dir();
    match is_standard(&config.path) || context.folder.metadata(&config.path).is_ok_and(is_pipe) {
        true => pipe(config, location, key, context),
        false => files(config, &location, key, context),
    }
}

fn pipe(
    config: &FileSourceConfig,
    location: Location,
    key: &Key,
    context: BuildContext<'_>,
) -> Result<FileSource, Problem> {
    let more = [
        ("multiline", config.multiline.is_some()),
        ("compression", config.compression.is_some()),
    ];
    let keys = [&config.polling_keys()[..], &more].concat();
    refuse_keys(
        &keys,
        key,
        "this applies to regular files, and `path` is a pipe",
    )?;
    if config.format == Format::Parquet {
        let problem = key
            .join("path")
            .problem("Parquet cannot be read from a pipe");
        return Err(problem.fix("save it to a file first"));
    }
    let format = ReadFormat::plan(config, true, key, context)?;
    let description = location.describe("input");
    let limit = context.manifest.stop.messages.nonzero();
    let limit = limit.filter(|_| config.format != Format::Whole && context.will_read_source);
    let quota = MessageQuota::new(limit);
    let pipe_quota = quota.clone();
    let open_bytes = move || -> Result<Box<dyn ByteSource>, String> {
        let file = location.open_to_read().map_err(unreadable)?;
        Ok(Box::new(Pipe::new(file, pipe_quota)))
    };
    let (descriptor, opener): (_, Opener) = if needs_header(config, true, context) {
        if is_standard(&config.path) && io::stdin().is_terminal() {
            return Err(no_header(key).fix("pipe the CSV in, or name its columns in `[fields]`"));
        }
        let reader = open_bytes().and_then(|it| format.clone().open_csv(it));
        let reader =
            reader.map_err(|it| key.join("path").problem(format!("{description}: {it}")))?;
        let descriptor = fields::descriptor(&format, reader.as_ref().map(|it| it.header()));
        let opener = move || Ok(reader.map(|it| Box::new(it) as _));
        (descriptor, Box::new(opener))
    } else {
        let (descriptor, format) = (fields::descriptor(&format, None), format.clone());
        (descriptor, Box::new(move || format.open(open_bytes()?)))
    };
    Ok(FileSource {
        descriptor: SourceDescriptor {
            description,
            unsettled_note: "is lost, because a pipe cannot take it back",
            volatile: true,
            ..descriptor
        },
        format,
        input: Input::Pipe(Some(opener), quota),
    })
}

fn no_header(key: &Key) -> Problem {
    (key.join("path")).problem("the columns are not known until the header is read")
}

fn files(
    config: &FileSourceConfig,
    location: &Location,
    key: &Key,
    context: BuildContext<'_>,
) -> Result<FileSource, Problem> {
    let schedule = Schedule::plan(config.poll, config.quiet, key, &context.manifest.stop)?;
    let pattern = Pattern::plan(&config.path, context.folder, key)?;
    context.folder.admit(&pattern.base, &key.join("path"))?;
    let is_one = pattern.only_name().is_some();
    let is_single = is_one && !schedule.follows();
    if context.will_read_source && !schedule.follows() {
        let path = if is_one { &config.path } else { &pattern.base };
        if !path.as_os_str().is_empty() {
            existing(context.folder, path, key)?;
        }
    }
    let format = ReadFormat::plan(config, is_single, key, context)?;
    let mut files = Files {
        folder: context.folder.clone(),
        pattern,
        format: format.clone(),
        follows: schedule.follows(),
        has_checkpoint: context.has_checkpoint,
        has_file_name: false,
        lists_partitions: !is_one && context.manifest.children().any(|it| it.state.is_some()),
        cancelled: CancellationToken::new(),
    };
    // A file that will not be read, or is yet to come, need not exist.
    let may_be_missing = !is_single || !context.will_read_source;
    let header = match needs_header(config, may_be_missing, context) {
        true => first_header(&files, &config.path, key)?,
        false => None,
    };
    let mut descriptor = fields::descriptor(&format, header.as_ref());
    if format.kind == Format::Parquet {
        let fields = parquet::plan(&files, &config.path, key, context.manifest)?;
        fields.describe(&mut descriptor);
        descriptor.identity = parquet::IDENTITY;
        files.format.parquet = Some(fields.into());
    } else {
        files.has_file_name = !is_single && fields::add_file_name(&mut descriptor);
    }
    let format = files.format.clone();
    descriptor.lists_partitions = files.lists_partitions;
    descriptor.description = match is_one {
        true => location.describe("input"),
        false => format!("files `{}`", context.folder.name(&config.path).display()),
    };
    let since = config.since.as_deref();
    let since_time = since.map(|it| parse_since(it, &TimeZone::UTC, key));
    let polled = PolledFiles {
        files,
        since: since_time.transpose()?.map(|it| it.as_microsecond()),
        starts_at_end: since.is_some_and(|it| it.trim().eq_ignore_ascii_case("start")),
    };
    let kind = match format.kind {
        Format::Whole => "whole-file",
        _ => "file",
    };
    let identity = identity_since(format!("{kind}:{}", config.path.display()), since);
    let source = PollingSource::new(polled, descriptor, identity, schedule, context);
    Ok(FileSource {
        descriptor: SourceDescriptor {
            unsettled_note: match context.has_checkpoint {
                true => "stays beyond the checkpoint, and is read again",
                false => "stays in the file, which every run reads from its start",
            },
            ..source.descriptor.clone()
        },
        format,
        input: Input::Files(source.into()),
    })
}

/// The header of the first file that has one. A single file may have none.
fn first_header(files: &Files, path: &Path, key: &Key) -> Result<Option<Header>, Problem> {
    let problem = |cause: String| key.join("path").problem(cause);
    let header = |content: io::Result<Content>| {
        let bytes = content.and_then(|it| it.range(0, u64::MAX, InputEnd::Complete));
        let reader = files.format.clone().open_csv(bytes.map_err(unreadable)?)?;
        Ok(reader.map(|it| it.header().clone()))
    };
    if files.is_single() {
        let file = files.folder.open_file(path);
        let content = file.and_then(|it| Content::new(it.into(), &files.format, &files.cancelled));
        return header(content)
            .map_err(|it: String| problem(format!("{}: {it}", files.describe(path))));
    }
    let mut listed = files.list(&HashSet::new()).map_err(problem)?.files;
    listed.sort_by_cached_key(|it| (it.role, it.order()));
    let mut failure = None;
    for file in &listed {
        match header(files.open(file)) {
            Ok(None) => {}
            Ok(found) => return Ok(found),
            Err(it) => drop(failure.get_or_insert(format!("{}: {it}", files.describe(&file.path)))),
        }
    }
    let fix = "name the columns in `[fields]`, since there is no file with a header yet";
    Err(failure.map_or_else(|| no_header(key).fix(fix), problem))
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

#[async_trait]
impl Source for FileSource {
    fn descriptor(&self) -> &SourceDescriptor {
        &self.descriptor
    }

    async fn connect(
        &mut self,
        options: &ReadOptions,
    ) -> Result<Box<dyn SourceReader>, ConnectorError> {
        let (opener, quota) = match &mut self.input {
            Input::Files(files) => return files.connect(options).await,
            Input::Pipe(opener, quota) => (opener.take(), Some(quota.clone())),
        };
        let spent = || ConnectorError::Permanent("it can be read only once in a run".to_owned());
        let reader = ThreadReader::new(opener.ok_or_else(spent)?, options, &self.descriptor, quota);
        Ok(Box::new(reader))
    }

    fn restore_fields(&self, stored: &Records, fields: &[Field]) -> (Records, Vec<RowFailure>) {
        let charset = self.format.charset.unwrap_or(Charset::UTF_8);
        match (&self.format.parquet, self.format.kind) {
            (Some(parquet), _) => parquet.restore(stored, fields),
            (_, Format::Csv) => fields::restore_rows(&self.descriptor, stored, fields),
            _ => fields::restore_bodies(&self.descriptor, stored, fields, charset),
        }
    }
}
