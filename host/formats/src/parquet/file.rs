//! An open Parquet file, and its columns.

use std::{
    collections::HashSet,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use arrow_schema::{DataType, Schema};
use parquet::{
    arrow::{
        arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions},
        parquet_to_arrow_schema,
    },
    errors::ParquetError,
    file::metadata::ParquetMetaDataReader,
};
use weir_core::records::{Field, FieldType};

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
    /// The columns that can be read: the stored ones in their order, and then the partitions.
    pub(super) columns: Vec<FileColumn>,
    /// The names of the others.
    pub(super) unsupported: Vec<String>,
}

#[derive(Clone)]
pub(super) struct FileColumn {
    pub field: Field,
    /// False for a column of nulls whose writer could not tell its type.
    pub has_type: bool,
    pub origin: Origin,
}

#[derive(Clone)]
pub(super) enum Origin {
    /// `index` is its place among all the file's columns.
    Stored { shape: Shape, index: usize },
    /// Every row has this value, from a folder's name.
    Partition(Option<Vec<u8>>),
}

impl ParquetFile {
    /// Reads the footer, and may block. An error is a sentence about "it".
    pub fn open(source: impl ReadAt, size: u64) -> Result<Self, String> {
        let input = Input::new(source, size);
        let footer = footer::read(&input)?;
        let (metadata, shapes) = guarded(|| {
            let metadata = ParquetMetaDataReader::decode_metadata(&footer)?;
            let mut counts = metadata.row_groups().iter().map(|it| it.num_rows());
            let rows = counts.try_fold(0_i64, |sum, it| sum.checked_add(it).filter(|_| it >= 0));
            if rows != Some(metadata.file_metadata().num_rows()) {
                return Err(miscounted());
            }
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
                    has_type: *metadata.schema().field(index).data_type() != DataType::Null,
                    origin: Origin::Stored { shape, index },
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

    /// Adds a column for each name and value that the file's folders give, unless it stores one of that
    /// name. Of two folders with one name, the later counts.
    pub fn with_partitions(mut self, partitions: Vec<(String, Option<Vec<u8>>)>) -> Self {
        let stored = self.columns.iter().map(|it| &it.field.name);
        let mut taken: HashSet<_> = (stored.chain(&self.unsupported))
            .map(|it| it.to_lowercase())
            .collect();
        let first = self.columns.len();
        for (name, value) in partitions.into_iter().rev() {
            let kind = match value.as_deref().map(str::from_utf8) {
                Some(Err(_)) => FieldType::Binary,
                _ => FieldType::String,
            };
            if taken.insert(name.to_lowercase()) {
                let (field, origin) = (Field::new(name, kind), Origin::Partition(value));
                self.columns.insert(
                    first,
                    FileColumn {
                        field,
                        has_type: true,
                        origin,
                    },
                );
            }
        }
        self
    }
}

/// Runs a call of the library, which panics on some damaged files.
pub(super) fn guarded<T>(call: impl FnOnce() -> Result<T, ParquetError>) -> Result<T, String> {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(result) => result.map_err(|error| format!("it cannot be read as Parquet: {error}")),
        Err(_) => Err("it is damaged".to_owned()),
    }
}

pub(super) fn miscounted() -> ParquetError {
    ParquetError::General("its counts of rows disagree, so it is damaged".to_owned())
}

pub(super) fn unsupported(name: &str) -> String {
    let name = name.escape_debug();
    format!("the column `{name}` has the type INTERVAL, which Weir cannot read")
}
