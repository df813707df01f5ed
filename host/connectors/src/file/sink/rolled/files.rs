//! Where and how a sink writes its series of files, as planned from its manifest keys.

use std::{
    io::{self, ErrorKind},
    path::Path,
    time::Duration,
};

use weir_core::{Folder, Layout, RowFailure, records::Records};
use weir_manifest::{Key, Period, Problem, Size};
use xxhash_rust::xxh3::xxh3_64;

use super::publish::SpoolFolder;
use crate::{
    common::{
        BuildContext,
        rolling::{
            Chunk, ChunkEncoder, Format, PathTemplate, RollLimits, RollRange, has_placeholder,
        },
    },
    file::{
        location::is_standard,
        sink::{
            config::{FileFormat, FileSinkConfig},
            encoder::{FileEncoder, format},
        },
    },
};

const ROLL: RollRange = RollRange {
    default_size: Size::mebibytes(128),
    max_size: Size::mebibytes(4096),
    default_age: Period::seconds(5 * 60),
    max_age: Period::seconds(24 * 3600),
};

const MAX_EXTENSION_BYTES: usize = 32;

pub(in crate::file::sink) struct RolledFiles {
    pub(super) description: String,
    /// The folder that all the files are below.
    pub(super) root: SpoolFolder,
    pub(super) encoder: ChunkEncoder,
    pub(super) extension: String,
    pub(super) age: Duration,
    /// Ends the name of a spool that this step writes with exactly-once delivery.
    pub(super) step_tag: String,
}

impl RolledFiles {
    /// `None` for a sink that appends to one file.
    pub fn plan(
        config: &FileSinkConfig,
        layout: &Layout,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Option<Self>, Problem> {
        let (path, is_parquet) = (
            config.path.to_string_lossy(),
            format(config) == FileFormat::Parquet,
        );
        let has_keys = config.roll.is_some() || config.timezone.is_some();
        if !(has_keys || is_parquet || path.ends_with('/') || has_placeholder(&path, layout)) {
            return Ok(None);
        }
        if is_standard(&config.path) {
            let problem = key
                .join("path")
                .problem("standard output cannot take Parquet or rolled files");
            return Err(problem.fix("name a folder, such as `out/`"));
        }
        let RollLimits { size, age } = ROLL.limits(config.roll, key)?;
        let path = with_folder_slash(&path);
        let mut template =
            PathTemplate::plan(&path, config.timezone.as_deref(), layout, key, "path")?;
        let root = SpoolFolder::new(context.folder, Path::new(template.root()));
        context.folder.admit(&root.path, &key.join("path"))?;
        let extension =
            split_extension(&mut template).unwrap_or(default_extension(config).to_owned());
        if extension.len() > MAX_EXTENSION_BYTES {
            let cause = format!("its extension is longer than {MAX_EXTENSION_BYTES} bytes");
            return Err(key
                .join("path")
                .problem(cause)
                .fix("shorten it, or end a folder with `/`"));
        }
        let format = match is_parquet {
            false => Format::concatenated(FileEncoder::plan(config, layout, key)?, key)?,
            true if config.body.is_some()
                || config.delimiter.is_some()
                || config.schema.is_some() =>
            {
                let problem = key.problem("Parquet gets every field, with its own type");
                return Err(problem.fix("remove `body`, `delimiter` and `schema`"));
            }
            true => Format::parquet(config.scale.as_ref(), true, &template, layout, key)?,
        };
        Ok(Some(Self {
            description: format!("files `{}`", context.folder.name(&config.path).display()),
            root,
            encoder: ChunkEncoder::new(template, format, size),
            extension,
            age,
            step_tag: format!("{:016x}", xxh3_64(context.step.as_bytes())),
        }))
    }

    /// Returns chunks whose partitions are relative to the root, and the refused records.
    pub(super) fn encode(&self, records: &Records) -> io::Result<(Vec<Chunk>, Vec<RowFailure>)> {
        let (root, skipped) = (self.root.create()?, self.encoder.template.root().len());
        // A value that names a file or a link out of the root must fail now, and not at every roll.
        let check = |partition: &str| {
            let (folder, _) = partition[skipped..].rsplit_once('/')?;
            match root.metadata(folder).map_err(|it| it.kind()) {
                Ok(found) if found.is_dir() => None,
                Ok(_) | Err(ErrorKind::NotADirectory) => Some("a file has the name of its folder"),
                Err(ErrorKind::PermissionDenied) => {
                    Some("its folder is closed to Weir, or is a link out of the sink's")
                }
                Err(_) => None,
            }
            .map(str::to_owned)
        };
        let mut encoded = self.encoder.encode(records, check)?;
        for chunk in &mut encoded.chunks {
            chunk.partition.drain(..skipped);
        }
        Ok((encoded.chunks, encoded.refused))
    }

    pub(super) fn folder(&self) -> &Folder {
        &self.root.folder
    }
}

/// A last name without an extension is a folder's.
fn with_folder_slash(path: &str) -> String {
    let last = path.rsplit(['/', '}']).next().unwrap_or(path);
    match last.trim_end_matches('.').contains('.') || path.is_empty() || path.ends_with('/') {
        true => path.to_owned(),
        false => format!("{path}/"),
    }
}

/// Turns `out/site.csv` into `out/site-` and `.csv`, between which each file gets the rest of its name.
fn split_extension(template: &mut PathTemplate) -> Option<String> {
    let end = template.end_mut();
    let name = end.rfind('/').map_or(0, |at| at + 1);
    let extension = end.split_off(name + end[name..].rfind('.')?);
    if !end.ends_with(['/', '-']) {
        end.push('-');
    }
    Some(extension)
}

fn default_extension(config: &FileSinkConfig) -> &'static str {
    match format(config) {
        FileFormat::Lines => ".txt",
        FileFormat::Jsonl => ".jsonl",
        FileFormat::Csv => ".csv",
        FileFormat::Parquet => ".parquet",
        FileFormat::Avro => ".avro",
        FileFormat::Protobuf => ".binpb",
        FileFormat::Msgpack => ".msgpack",
    }
}
