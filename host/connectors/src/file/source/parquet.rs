//! Reads Parquet files.

use std::{collections::HashSet, fs::File, io, path::Path};

use weir_core::{
    Identity, Messages,
    records::{Field, FieldType},
};
use weir_formats::{
    framing::{LINE_NUMBER, MESSAGE, MessageReader, unreadable},
    parquet::{ParquetFields, ParquetFile, ParquetReader, Samples},
};
use weir_manifest::{Key, Manifest, Problem};

use super::{
    fields::{FILE_NAME, file_names},
    files::Files,
    format::ReadFormat,
    listing::{Listed, Role},
};
use crate::common::rolling::partition_values;

/// `message` has the file's own columns, whereas the source's change as other files come and go. A column
/// may take one of the plain names.
pub(super) const IDENTITY: Identity = Identity::Fields(&[
    MESSAGE,
    LINE_NUMBER,
    FILE_NAME,
    "weir_message",
    "weir_line_number",
    "weir_file_name",
]);

fn open(file: io::Result<File>, path: &Path) -> Result<ParquetFile, String> {
    let file = file.map_err(unreadable)?;
    let size = file.metadata().map_err(unreadable)?.len();
    Ok(ParquetFile::open(file, size)?.with_partitions(partition_values(&path.to_string_lossy())))
}

/// Takes the fields from the newest and the oldest readable file.
pub(super) fn plan(
    files: &Files,
    path: &Path,
    key: &Key,
    manifest: &Manifest,
) -> Result<ParquetFields, Problem> {
    let problem = |cause: String| key.join("path").problem(cause);
    let metadata =
        Vec::from_iter((!files.is_single()).then(|| Field::new(FILE_NAME, FieldType::String)));
    let mut samples = Samples::new(&metadata, manifest);
    if files.is_single() && files.folder.metadata(path).is_ok() {
        let (name, file) = (
            files.describe(path),
            open(files.folder.open_file(path), path),
        );
        samples.add(
            &name,
            Ok(file.map_err(|it| problem(format!("{name}: {it}")))?),
        );
        return ParquetFields::plan(&samples, &metadata, manifest);
    }
    let mut listed = files.list(&HashSet::new()).map_err(problem)?.files;
    listed.retain(|it| it.role == Role::Selected);
    listed.sort_by_key(|it| it.stat.modified);
    let path_of = |it: &Listed| files.pattern.base.join(&it.name);
    let read = |it: &Listed| {
        open(
            it.open(&files.folder).and_then(|it| it.try_clone()),
            &path_of(it),
        )
    };
    let mut add = |it: &Listed| samples.add(&files.describe(&path_of(it)), read(it));
    let older = &listed[..listed.len().saturating_sub(1)];
    listed.iter().rev().take(Samples::CANDIDATES).any(&mut add);
    older.iter().take(Samples::CANDIDATES).any(&mut add);
    for file in listed.iter().rev().take(Samples::MAX_SEARCHED) {
        if samples.lack_a_column() {
            samples.search(read(file));
        }
    }
    ParquetFields::plan(&samples, &metadata, manifest)
}

/// The rows of a file that goes by `name`.
pub(super) struct Rows {
    reader: ParquetReader,
    name: String,
}

impl Rows {
    /// Starts after `skip` rows.
    pub fn open(
        file: &File,
        path: &Path,
        name: &str,
        format: &ReadFormat,
        fields: &[Field],
        skip: u64,
    ) -> Result<Self, String> {
        let known = format.parquet.as_ref().ok_or("its columns are not known")?;
        let (file, max_size) = (open(file.try_clone(), path)?, format.options.max_size);
        Ok(Self {
            reader: ParquetReader::new(file, known, fields, skip, max_size)?,
            name: name.to_owned(),
        })
    }
}

impl MessageReader for Rows {
    fn next(&mut self, _: &[Field]) -> Result<Option<Messages>, String> {
        self.reader.next(|_, rows| file_names(&self.name, rows))
    }
}
