//! An open Parquet file, and its columns.

use std::{
    collections::HashSet,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use arrow_schema::Schema;
use parquet::{
    arrow::{
        arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions},
        parquet_to_arrow_schema,
    },
    errors::ParquetError,
    file::metadata::ParquetMetaDataReader,
};
use weir_core::records::Field;

use super::{
    footer,
    input::{Input, ReadAt},
    shape::Shape,
};

const MAX_COLUMNS: usize = 16_384;

/// Whether a path below a dataset's folder may hold rows. Writers begin the names of their markers and
/// unfinished files with `_` or `.`, as in `_SUCCESS` and `_temporary/`, but a partition's key may too.
pub fn is_data_file(path: &str) -> bool {
    !(path.split('/')).any(|it| it.starts_with('.') || it.starts_with('_') && !it.contains('='))
}

pub struct ParquetFile {
    pub(super) input: Input,
    pub(super) metadata: ArrowReaderMetadata,
    /// The columns that can be read.
    pub(super) columns: Vec<FileColumn>,
    /// The names of the others.
    pub(super) unsupported: Vec<String>,
}

#[derive(Clone)]
pub(super) struct FileColumn {
    pub field: Field,
    pub shape: Shape,
    /// Its place among all the file's columns.
    pub index: usize,
}

impl ParquetFile {
    /// Reads the footer, and may block. An error is a sentence about "it".
    pub fn open(source: impl ReadAt, size: u64) -> Result<Self, String> {
        let input = Input::new(source, size);
        let footer = footer::read(&input)?;
        let (metadata, shapes) = guarded(|| {
            let metadata = ParquetMetaDataReader::decode_metadata(&footer)?;
            let stored = metadata.file_metadata().schema_descr();
            // A writer's own Arrow schema is ignored, so that only Parquet's few types occur.
            let plain = parquet_to_arrow_schema(stored, None)?;
            let mut leaves = stored.columns().iter();
            let each = plain.fields().iter().map(|it| Shape::of(it, &mut leaves));
            let (shapes, fields): (Vec<_>, Vec<_>) = each.unzip();
            drop(leaves);
            let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
            let metadata = ArrowReaderMetadata::try_new(Arc::new(metadata), options)?;
            Ok((metadata, shapes))
        })?;
        if shapes.len() > MAX_COLUMNS {
            return Err(format!("it has more than {MAX_COLUMNS} columns"));
        }
        let (mut columns, mut unsupported, mut names) = (Vec::new(), Vec::new(), HashSet::new());
        for (index, shape) in shapes.into_iter().enumerate() {
            let name = metadata.schema().field(index).name();
            if !names.insert(name) {
                let name = name.escape_debug();
                return Err(format!("it has two columns called `{name}`; rename one"));
            }
            match shape.field_type().map(|kind| Field::new(name, kind)) {
                Some(field) => columns.push(FileColumn {
                    field,
                    shape,
                    index,
                }),
                None => unsupported.push(name.clone()),
            }
        }
        Ok(Self {
            input,
            metadata,
            columns,
            unsupported,
        })
    }
}

/// Runs a call of the library, which panics on some damaged files.
pub(super) fn guarded<T>(call: impl FnOnce() -> Result<T, ParquetError>) -> Result<T, String> {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(result) => result.map_err(|error| format!("it cannot be read as Parquet: {error}")),
        Err(_) => Err("it is damaged".to_owned()),
    }
}

pub(super) fn unsupported(name: &str) -> String {
    let name = name.escape_debug();
    format!("the column `{name}` has the type INTERVAL, which Weir cannot read")
}
