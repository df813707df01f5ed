use std::sync::Arc;

use arrow_array::{
    ArrayRef, Int64Array, RecordBatch, StringViewArray,
    builder::{ListBuilder, StringBuilder, StringViewBuilder},
};
use bytes::Bytes;
use parquet::{arrow::ArrowWriter, file::properties::WriterProperties};
use weir_core::{Messages, records::Value};
use weir_manifest::Size;

use super::*;

fn file(columns: Vec<(&str, ArrayRef)>, group_rows: usize) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(group_rows));
    let mut writer =
        ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

fn read(bytes: Vec<u8>, skip: u64, max_size: Size) -> Result<Vec<Messages>, String> {
    let size = bytes.len() as u64;
    let file = ParquetFile::open(Bytes::from(bytes), size)?;
    let source = ParquetFields {
        columns: file.columns.iter().map(|it| it.field.clone()).collect(),
        others: Vec::new(),
        takes_all: true,
    };
    let mut reader = ParquetReader::new(file, &source, &source.columns, skip, max_size)?;
    std::iter::from_fn(|| reader.next(|_, _| unreachable!()).transpose()).collect()
}

fn numbers(count: i64) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(1..=count))
}

#[test]
fn reading_resumes_after_any_row() {
    let bytes = file(vec![("n", numbers(25))], 10);
    for skip in 0..30 {
        let rest = Messages::concat(read(bytes.clone(), skip, Size(100)).unwrap());
        let expected = Vec::from_iter(skip + 1..=25);
        assert_eq!(
            Vec::from_iter(rest.positions.iter().map(|it| it.offset)),
            expected
        );
        for (row, number) in expected.into_iter().enumerate() {
            assert_eq!(rest.records.value(0, row), Value::Integer(number as i64));
        }
    }
}

#[test]
fn a_long_value_that_a_dictionary_repeats_comes_in_small_chunks() {
    let mut texts = StringViewBuilder::new().with_deduplicate_strings();
    let text = "x".repeat(100_000);
    (0..200).for_each(|_| texts.append_value(&text));
    let bytes = file(vec![("text", Arc::new(texts.finish()))], 200);
    assert!(bytes.len() < 200_000);
    let chunks = read(bytes, 0, Size::mebibytes(16)).unwrap();
    assert_eq!(chunks.iter().map(Messages::count).sum::<usize>(), 200);
    assert!(chunks.iter().all(|it| it.records.bytes() <= 4 << 20));
}

#[test]
fn a_row_above_the_limit_is_named() {
    let texts = StringViewArray::from(vec!["a", "b", &"c".repeat(100)]);
    let error = read(file(vec![("text", Arc::new(texts))], 10), 0, Size(50)).unwrap_err();
    assert!(error.starts_with("row 3 is larger than"), "{error}");
}

#[test]
fn a_schema_that_would_overflow_the_stack_is_refused() {
    // Version 1, and a list of 100,000 elements: required groups called `a`, each with one child.
    let mut bytes = b"PAR1\x15\x02\x19\xfc\xa0\x8d\x06".to_vec();
    bytes.extend(b"\x35\x00\x18\x01a\x15\x02\x00".repeat(100_000));
    bytes.extend(
        [0].into_iter()
            .chain((bytes.len() as u32 - 3).to_le_bytes()),
    );
    bytes.extend(b"PAR1");
    let error = read(bytes, 0, Size(100)).unwrap_err();
    assert_eq!(error, "its columns are nested more than 64 deep");
}

#[test]
fn a_damaged_file_is_an_error_and_no_panic() {
    let mut lists = ListBuilder::new(StringBuilder::new());
    (0..20).for_each(|at| lists.append_value(vec![Some("ab"); at % 3]));
    let whole = file(
        vec![("n", numbers(20)), ("list", Arc::new(lists.finish()))],
        8,
    );
    for length in (0..whole.len()).step_by(7) {
        assert!(read(whole[..length].to_vec(), 0, Size(1000)).is_err());
    }
    let mut random = fastrand::Rng::with_seed(1);
    let refused = (0..2000).filter(|_| {
        let mut bytes = whole.clone();
        bytes[random.usize(..whole.len())] = random.u8(..);
        read(bytes, 0, Size(1000)).is_err()
    });
    assert!(refused.count() > 200);
}

#[test]
fn the_markers_and_unfinished_files_of_writers_hold_no_data() {
    for path in [
        "_SUCCESS",
        "a=1/.part-0.parquet.crc",
        "_temporary/0/part-0.parquet",
    ] {
        assert!(!is_data_file(path), "{path}");
    }
    assert!(is_data_file("_day=3/part_0.parquet"));
}
