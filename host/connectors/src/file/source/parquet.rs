//! Reads Parquet files.

use std::{collections::HashSet, fs::File, io, path::Path};

use weir_core::{
    Messages,
    records::{Field, FieldType},
};
use weir_formats::{
    framing::{MessageReader, unreadable},
    parquet::{ParquetFields, ParquetFile, ParquetReader},
};
use weir_manifest::{Key, Manifest, Problem};

use super::{
    fields::{FILE_NAME, file_names},
    files::Files,
    format::ReadFormat,
    listing::{Listed, Role},
};

/// How many of the newest files, and of the oldest, are tried for a readable one.
const CANDIDATES: usize = 8;

fn open(file: io::Result<File>) -> Result<ParquetFile, String> {
    let file = file.map_err(unreadable)?;
    let size = file.metadata().map_err(unreadable)?.len();
    ParquetFile::open(file, size)
}

/// Takes the fields from the newest and the oldest readable file.
pub(super) fn plan(
    files: &Files,
    path: &Path,
    key: &Key,
    manifest: &Manifest,
) -> Result<ParquetFields, Problem> {
    let problem = |cause: String| key.join("path").problem(cause);
    if files.is_single() && files.folder.metadata(path).is_ok() {
        let file = open(files.folder.open_file(path));
        let file = file.map_err(|it| problem(format!("{}: {it}", files.describe(path))))?;
        return ParquetFields::plan(&[file], &[], manifest);
    }
    let mut listed = files.list(&HashSet::new()).map_err(problem)?.files;
    listed.retain(|it| it.role == Role::Selected);
    listed.sort_by_key(|it| it.stat.modified);
    let read = |it: &Listed| open(it.open(&files.folder).and_then(|it| it.try_clone())).ok();
    let newest = listed.iter().rev().take(CANDIDATES).find_map(read);
    listed.pop();
    let oldest = listed.iter().take(CANDIDATES).find_map(read);
    let name = (!files.is_single()).then(|| Field::new(FILE_NAME, FieldType::String));
    let samples = Vec::from_iter(newest.into_iter().chain(oldest));
    ParquetFields::plan(&samples, name.as_slice(), manifest)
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
        name: &str,
        format: &ReadFormat,
        fields: &[Field],
        skip: u64,
    ) -> Result<Self, String> {
        let known = format.parquet.as_ref().ok_or("its columns are not known")?;
        let (file, max_size) = (open(file.try_clone())?, format.options.max_size);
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
