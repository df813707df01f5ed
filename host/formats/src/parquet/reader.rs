//! Reads the rows of one Parquet file as messages. It decodes only the columns that are asked for.

use std::{
    collections::{HashMap, VecDeque},
    iter::repeat_n,
    ops::Range,
};

use arrow_array::{Int64Array, RecordBatch};
use parquet::arrow::{
    ProjectionMask,
    arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder},
};
use weir_core::{
    Messages, RowFailure,
    records::{Column, ColumnBuilder, Field, FieldType, Records, Value},
};
use weir_manifest::Size;

use super::{
    convert,
    fields::{Content, ParquetFields, whole_rows},
    file::{FileColumn, Origin, ParquetFile, guarded, miscounted, unsupported},
};
use crate::{convert_column, framing::reader::CHUNK_ROWS};

/// About the most bytes that one call returns, unless a single row has more.
const CHUNK_BYTES: usize = 4 << 20;

pub struct ParquetReader {
    file: ParquetFile,
    /// Each field, and for a column its place in `columns`, if the file has it.
    fields: Vec<(Field, Content, Option<usize>)>,
    /// The file's columns that are decoded.
    columns: Vec<FileColumn>,
    /// The row groups that are not begun, each with the number of its rows to skip.
    groups: VecDeque<(usize, usize)>,
    group: Option<ParquetRecordBatchReader>,
    /// How many more rows the footer says that `group` has.
    rows_left: usize,
    /// Decoded rows that are not yet returned.
    pending: Option<RecordBatch>,
    /// The number of the last row that was returned or skipped.
    row: u64,
    max_size: Size,
}

impl ParquetReader {
    /// Reads `fields`, which are some of `source`'s, from the rows after the first `skip`.
    pub fn new(
        file: ParquetFile,
        source: &ParquetFields,
        fields: &[Field],
        skip: u64,
        max_size: Size,
    ) -> Result<Self, String> {
        let contents = Vec::from_iter(fields.iter().map(|it| source.content(it)));
        let names = ColumnNames::of(&file.columns);
        let wanted = fields.iter().zip(&contents);
        let found = Vec::from_iter(wanted.map(|(field, content)| match content {
            Content::Column => names.find(&field.name),
            _ => None,
        }));
        let is_wanted = |name: &&String| fields.iter().any(|it| it.name == **name);
        if let Some(name) = file.unsupported.iter().find(is_wanted) {
            return Err(unsupported(name));
        }
        if source.takes_all {
            check_all_are_known(&file, source, &names)?;
        }
        let takes_all = |it: &Content| matches!(it, Content::WholeRow | Content::Unfit);
        let mut read = match contents.iter().any(takes_all) {
            true => Vec::from_iter(0..file.columns.len()),
            false => found.iter().flatten().copied().collect(),
        };
        read.sort_unstable();
        read.dedup();
        let places = (found.iter()).map(|it| read.binary_search(it.as_ref()?).ok());
        let fields = fields.iter().cloned().zip(contents).zip(places);
        Ok(Self {
            fields: fields.map(|((a, b), place)| (a, b, place)).collect(),
            columns: read.iter().map(|&at| file.columns[at].clone()).collect(),
            groups: groups_after(&file, skip),
            file,
            group: None,
            rows_left: 0,
            pending: None,
            row: skip,
            max_size,
        })
    }

    /// Blocks for the next messages, whose positions are their row numbers, from 1. `None` is the end of
    /// the file, and an error ends it too. `metadata` makes a column of that many rows for one of the
    /// source's fields about the file.
    pub fn next(
        &mut self,
        metadata: impl Fn(&Field, usize) -> Column,
    ) -> Result<Option<Messages>, String> {
        let Some(batch) = self.next_chunk()? else {
            return Ok(None);
        };
        let (rows, mut defects) = (batch.num_rows(), Vec::new());
        let numbers = self.row + 1..self.row + 1 + rows as u64;
        self.row += rows as u64;
        let read = guarded(|| Ok(self.convert(&batch, &mut defects)))?;
        let mut columns =
            Vec::from_iter(self.fields.iter().map(|(field, content, place)| {
                match (content, place) {
                    (Content::Column, Some(at)) => convert_column(&read[*at], field, &mut defects),
                    (Content::Column | Content::Unfit, _) => {
                        ColumnBuilder::collect(field.kind, repeat_n(Value::Null, rows))
                    }
                    (Content::WholeRow, _) => self.whole_rows(&read, rows),
                    (Content::RowNumber, _) => row_numbers(numbers.clone()),
                    (Content::Metadata(field), _) => metadata(field, rows),
                }
            }));
        defects.sort_by_key(|it| it.row);
        defects.dedup_by_key(|it| it.row);
        let unfit = self.fields.iter().position(|it| it.1 == Content::Unfit);
        if let Some(at) = unfit.filter(|_| !defects.is_empty()) {
            let (whole, mut values) = (self.whole_rows(&read, rows), vec![Value::Null; rows]);
            for failure in &defects {
                values[failure.row] = whole.value(failure.row);
            }
            columns[at] = ColumnBuilder::collect(FieldType::Json, values);
        }
        Ok(Some(Messages {
            records: Records::new(rows, columns),
            positions: numbers.map(Into::into).collect(),
            deadlines: Vec::new(),
            defects,
        }))
    }

    fn convert(&self, batch: &RecordBatch, defects: &mut Vec<RowFailure>) -> Vec<Column> {
        let convert = |(at, column): (usize, &FileColumn)| {
            let (name, kind) = (column.field.name.escape_debug(), column.field.kind);
            let mut unfit = Vec::new();
            let converted = match &column.origin {
                Origin::Stored { shape, .. } => {
                    convert::column(batch.column(at), shape, &mut unfit)
                }
                Origin::Partition(value) => {
                    let value = value.as_deref().map_or(Value::Null, |bytes| {
                        str::from_utf8(bytes).map_or(Value::Binary(bytes), Value::String)
                    });
                    ColumnBuilder::collect(kind, repeat_n(value, batch.num_rows()))
                }
            };
            defects.extend(unfit.into_iter().map(|row| {
                let reason = format!("column `{name}` has a value that is no valid {kind}");
                RowFailure::new(row, reason)
            }));
            converted
        };
        self.columns.iter().enumerate().map(convert).collect()
    }

    fn whole_rows(&self, read: &[Column], rows: usize) -> Column {
        let fields = Vec::from_iter(self.columns.iter().map(|it| it.field.clone()));
        whole_rows(&fields, read, rows)
    }

    /// The next rows, of at most [`CHUNK_BYTES`].
    fn next_chunk(&mut self) -> Result<Option<RecordBatch>, String> {
        let batch = match self.pending.take() {
            Some(batch) => Some(batch),
            None => guarded(|| self.decode())?,
        };
        let Some(batch) = batch else {
            return Ok(None);
        };
        let size = |rows: usize| -> usize {
            let each = batch.columns().iter().map(|it| convert::size(it, 0..rows));
            each.sum()
        };
        let (mut rows, limit) = (batch.num_rows(), self.max_size);
        while rows > 1 && size(rows) > CHUNK_BYTES.min(limit.0) {
            rows /= 2;
        }
        if size(rows) > limit.0 {
            let row = self.row + 1;
            return Err(format!(
                "row {row} is larger than `max_message_size` ({limit}); raise that"
            ));
        }
        self.pending =
            (rows < batch.num_rows()).then(|| batch.slice(rows, batch.num_rows() - rows));
        Ok(Some(batch.slice(0, rows)))
    }

    fn decode(&mut self) -> parquet::errors::Result<Option<RecordBatch>> {
        loop {
            // The library takes a page's word for its number of rows, and no checksum covers that.
            match self.group.as_mut().and_then(Iterator::next).transpose()? {
                Some(batch) if batch.num_rows() <= self.rows_left => {
                    self.rows_left -= batch.num_rows();
                    return Ok(Some(batch));
                }
                None if self.rows_left == 0 => {}
                _ => return Err(miscounted()),
            }
            let Some((index, skip)) = self.groups.pop_front() else {
                return Ok(None);
            };
            let (input, metadata) = (self.file.input.clone(), self.file.metadata.clone());
            let group = metadata.metadata().row_group(index);
            self.rows_left = group.num_rows() as usize - skip;
            let row_bytes = (group.total_byte_size() / group.num_rows()).max(1) as usize;
            let roots = self.columns.iter().filter_map(|it| match it.origin {
                Origin::Stored { index, .. } => Some(index),
                Origin::Partition(_) => None,
            });
            let mask = ProjectionMask::roots(metadata.parquet_schema(), roots);
            let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(input, metadata)
                .with_row_groups(vec![index])
                .with_projection(mask)
                .with_batch_size((CHUNK_BYTES / row_bytes).clamp(1, CHUNK_ROWS));
            self.group = Some(match skip {
                0 => builder.build()?,
                _ => builder.with_offset(skip).build()?,
            });
        }
    }
}

/// The row groups with rows after the first `skip`, each with the number of its own rows to skip.
fn groups_after(file: &ParquetFile, mut skip: u64) -> VecDeque<(usize, usize)> {
    let groups = file.metadata.metadata().row_groups().iter().enumerate();
    let remaining = groups.filter_map(|(index, group)| {
        let rows = u64::try_from(group.num_rows()).unwrap_or(0);
        let own = skip.min(rows);
        skip -= own;
        (own < rows).then_some((index, own as usize))
    });
    remaining.collect()
}

/// A step that takes every column would silently drop one that it was not planned with.
fn check_all_are_known(
    file: &ParquetFile,
    source: &ParquetFields,
    names: &ColumnNames<'_>,
) -> Result<(), String> {
    let mut is_known = vec![false; file.columns.len()];
    let known = source.columns.iter().filter_map(|it| names.find(&it.name));
    known.for_each(|at| is_known[at] = true);
    let unknown = file.columns.iter().zip(is_known).filter(|it| !it.1);
    let mut unknown = unknown.map(|it| &it.0.field.name).chain(&file.unsupported);
    unknown.next().map_or(Ok(()), |name| {
        Err(format!(
            "it has the column `{}`, which the files that the step took its fields from lack; list \
             the columns to read in `[fields]`, or if this is the newest file, start the step again",
            name.escape_debug()
        ))
    })
}

fn row_numbers(numbers: Range<u64>) -> Column {
    Column::integers(Int64Array::from_iter_values(numbers.map(|it| it as i64)))
}

/// Finds a column by its name, or else in another letter case, as Hive and Spark do.
struct ColumnNames<'a> {
    exact: HashMap<&'a str, usize>,
    /// `None` if two columns have the name.
    lower_case: HashMap<String, Option<usize>>,
}

impl<'a> ColumnNames<'a> {
    fn of(columns: &'a [FileColumn]) -> Self {
        let names = || columns.iter().map(|it| it.field.name.as_str()).zip(0..);
        let mut lower_case = HashMap::new();
        for (name, at) in names() {
            let entry = lower_case.entry(name.to_lowercase());
            entry.and_modify(|it| *it = None).or_insert(Some(at));
        }
        let exact = names().collect();
        Self { exact, lower_case }
    }

    fn find(&self, name: &str) -> Option<usize> {
        let other_case = || *self.lower_case.get(&name.to_lowercase())?;
        self.exact.get(name).copied().or_else(other_case)
    }
}
